-- include: store
return redis.call('SMEMBERS', root .. 'fleets')
