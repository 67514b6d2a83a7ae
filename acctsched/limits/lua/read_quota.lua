-- args: quota
-- Returns {now, the quota's hash, its holders' "count,deadline"}.
-- include: storage/store
return {now, redis.call('HGETALL', root .. 'quota:' .. args.quota), redis.call('HVALS', root .. 'in_flight:' .. args.quota)}
