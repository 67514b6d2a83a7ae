-- Returns {names with when each was seen, flat; their details}.
-- include: storage/store

local seen = redis.call('ZRANGEBYSCORE', root .. 'workers', now - SILENT_STEPS * args.tick, '+inf', 'WITHSCORES')
local names = {}
for i = 1, #seen, 2 do append(names, seen[i]) end
return {seen, get_many(root .. 'workers:details', names)}
