-- Notes a live worker, and forgets those that have gone silent.
-- args: name, details (JSON; none when it leaves)
-- include: storage/store

local workers = root .. 'workers'
if not args.details then
  redis.call('ZREM', workers, args.name)
  return redis.call('HDEL', workers .. ':details', args.name)
end
redis.call('ZADD', workers, now, args.name)
redis.call('HSET', workers .. ':details', args.name, args.details)
local silent = redis.call('ZRANGEBYSCORE', workers, '-inf', '(' .. (now - SILENT_STEPS * args.tick), 'LIMIT', 0, 500)
call_with('ZREM', workers, silent)
call_with('HDEL', workers .. ':details', silent)
