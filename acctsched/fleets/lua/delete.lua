-- Deletes a fleet with all its accounts.
-- args: fleet
-- include: limits/quota

drop_copy()
drop_namespace(fleet.space)
redis.call('UNLINK', fleet_key, cursors, touched, root.recent .. args.fleet, root.day .. args.fleet)
redis.call('SREM', root.fleets, args.fleet)
quotas.forget_fleet()
