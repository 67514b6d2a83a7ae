-- args: quota
-- Returns {now, the quota's hash, its holders' "count,deadline"}.
-- include: store
return {now, redis.call('HGETALL', root .. 'quota:' .. args.quota), redis.call('HVALS', root .. 'in_flight:' .. args.quota)}
