-- Returns the names of the stored fleets.
-- include: storage/store
return redis.call('SMEMBERS', root.fleets)
