-- args: fleet
-- include: fleets/fleet

drop_copy()
drop_space(fleet.space)
redis.call('UNLINK', fleet_key, cursors, touched, root .. 'recent:' .. args.fleet, root .. 'day:' .. args.fleet)
redis.call('SREM', root .. 'fleets', args.fleet)
redis.call('HDEL', root .. 'quota:' .. (fleet.quota or ''), 'used:' .. args.fleet, 'waits:' .. args.fleet,
  'lot:' .. args.fleet)
