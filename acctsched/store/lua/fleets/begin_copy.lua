-- Makes the hidden fleet that accounts are copied into, dropping what an earlier try left.
-- args: fleet, space, holder, copy (its name), copy_space
-- Returns its hash, flat, or nil if the lease is lost.
-- include: fleet

if fleet.copier ~= args.holder then return false end
local copy = root .. 'fleet:' .. args.copy
drop_space(redis.call('HGET', copy, 'space'))
redis.call('DEL', copy)
redis.call('HSET', copy, 'space', args.copy_space, 'ids', fleet.ids, 'slots', fleet.wanted_slots,
  'placement', fleet.wanted_placement, 'first_step', step)
return redis.call('HGETALL', copy)
