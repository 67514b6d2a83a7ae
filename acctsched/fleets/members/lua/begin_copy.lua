-- Makes the hidden fleet that accounts are copied into, dropping what an earlier try left.
-- args: fleet, space, holder, copy (its name), copy_space,
--   layout (for a restore, which takes the lease here; otherwise the one that code wants)
-- Returns its hash, flat, or nil if another holds the lease.
-- include: fleets/fleet

if args.layout and not is_leased('copier') then lease_to('copier', args.holder) end
if fleet.copier ~= args.holder then return false end
local layout = args.layout or {slots = fleet.wanted_slots, placement = fleet.wanted_placement}
local copy = root .. 'fleet:' .. args.copy
drop_copy()
set_field('copy', args.copy)
redis.call('HSET', copy, 'space', args.copy_space, 'ids', fleet.ids, 'slots', layout.slots,
  'placement', layout.placement, 'first_step', args.layout and step + 1 or oldest_unfinished_turn())
return redis.call('HGETALL', copy)
