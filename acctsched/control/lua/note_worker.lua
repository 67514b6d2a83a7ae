-- Notes a live worker, and forgets those that have gone silent.
-- args: name, details (JSON; none when it leaves)
-- include: storage/store

if not args.details then
  redis.call('ZREM', root.workers, args.name)
  return redis.call('HDEL', root.worker_details, args.name)
end
redis.call('HSET', meta, META.has_had_workers, 1)
redis.call('ZADD', root.workers, now, args.name)
redis.call('HSET', root.worker_details, args.name, args.details)
local silent = redis.call('ZRANGEBYSCORE', root.workers, '-inf', '(' .. (now - SILENT_STEPS * args.tick), 'LIMIT', 0, 500)
call_in_chunks('ZREM', root.workers, silent)
call_in_chunks('HDEL', root.worker_details, silent)
