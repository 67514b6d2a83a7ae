-- Marks the store as one that workers have used. If the mark has gone, so has the data.
-- args: first (the worker has just started)
-- Returns 1 if this call is the one that found the loss.
-- include: storage/store

record_format()
if redis.call('HSETNX', meta, META.used, 1) == 0 or args.first then return false end
redis.call('HSET', meta, META.lost_at, now)
return 1
