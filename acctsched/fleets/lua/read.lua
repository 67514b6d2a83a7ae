-- args: fleet
-- Returns the fleet's hash.
-- include: storage/store
return redis.call('HGETALL', root.fleet .. args.fleet)
