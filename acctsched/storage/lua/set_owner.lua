-- Records the app that owns the data. Like any script, it is refused if the owner has changed.
-- args: new_owner
-- include: storage/store

record_format()
redis.call('HSET', meta, META.owner, args.new_owner)
