-- Records the app that owns the data. Like any script, it is refused if the owner has changed.
-- args: new_owner
-- include: storage/store

stamp_store()
redis.call('HSET', meta, 'owner', args.new_owner)
