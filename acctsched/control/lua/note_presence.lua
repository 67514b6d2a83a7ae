-- Marks the store as one that workers have used. If the mark has gone, so has the data.
-- args: first (the worker has just started)
-- Returns 1 if this call is the one that found the loss.
-- include: storage/store

stamp_store()
if redis.call('HSETNX', meta, 'used', 1) == 0 or args.first then return false end
redis.call('HSET', meta, 'lost_at', now)
return 1
