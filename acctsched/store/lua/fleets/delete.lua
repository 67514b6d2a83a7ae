-- args: fleet, copy (the name of its hidden copy, if it has one)
-- include: fleet

local copy = root .. 'fleet:' .. args.copy
drop_space(fleet.space)
drop_space(redis.call('HGET', copy, 'space'))
redis.call('UNLINK', fleet_key, copy, cursors, touched, root .. 'recent:' .. args.fleet, root .. 'day:' .. args.fleet,
  root .. 'cursors:' .. args.copy)
redis.call('SREM', root .. 'fleets', args.fleet)
redis.call('HDEL', root .. 'quota:' .. (fleet.quota or ''), 'used:' .. args.fleet, 'waits:' .. args.fleet)
