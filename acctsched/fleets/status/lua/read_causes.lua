-- args: fleet, samples (how many keys to give of each cause), most_parked
-- Answers with {cause, accounts, some keys, the first one's record, traceback} for each cause of
--   failure; how many are parked; and about `most_parked` of their keys and reasons, flat.
-- include: fleets/survey

-- Causes are listed in turn. Of very many, the rest are probed evenly, which finds the large ones.
local LISTED, PROBED = 200, 100

local failing = space .. 'failing'
local causes, rank, total = {}, 0, redis.call('ZCARD', failing)
for left = LISTED + PROBED, 1, -1 do
  if rank >= total then break end
  local cause = tonumber(redis.call('ZRANGE', failing, rank, rank, 'WITHSCORES')[2])
  local count, past = redis.call('ZCOUNT', failing, cause, cause), redis.call('ZCOUNT', failing, '-inf', cause)
  local keys = redis.call('ZRANGE', failing, past - count, math.min(past, past - count + args.samples) - 1)
  append(causes, {cause, count, keys, redis.call('HGET', space .. 'records', keys[1]),
    redis.call('HGET', space .. 'tracebacks', cause)})
  rank = left > PROBED and past or math.max(past, rank + math.floor((total - rank) / left))
end

local parked = redis.call('HLEN', space .. 'parked')
return answer(causes, parked, parked <= args.most_parked and redis.call('HGETALL', space .. 'parked')
  or redis.call('HSCAN', space .. 'parked', 0, 'COUNT', args.most_parked)[2])
