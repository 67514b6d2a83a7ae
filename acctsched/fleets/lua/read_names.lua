-- include: storage/store
return redis.call('SMEMBERS', root .. 'fleets')
