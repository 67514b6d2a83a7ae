-- Reads on in a sorted set from an entry that need not be there any more.
-- args: set (its Redis key), score, member (the entry to read after), up_to (the highest score), count
-- Returns members and their scores in turn.
-- include: storage/store
-- include: storage/bytes

-- Very many members may have the same score, and Redis can search those only by rank.
local low, high = redis.call('ZCOUNT', args.set, '-inf', '(' .. args.score), redis.call('ZCOUNT', args.set, '-inf', args.score)
while low < high do
  local middle = math.floor((low + high) / 2)
  if sorts_before(args.member, redis.call('ZRANGE', args.set, middle, middle)[1]) then high = middle else low = middle + 1 end
end
local past = math.min(low + args.count, redis.call('ZCOUNT', args.set, '-inf', args.up_to))
return low < past and redis.call('ZRANGE', args.set, low, past - 1, 'WITHSCORES') or {}
