-- Makes the hidden fleet that accounts are copied into, dropping what an earlier try left.
-- args: fleet, namespace, holder, copy (its name), copy_namespace,
--   layout (for a restore, which takes the lease here; otherwise the one that code wants)
-- Returns its hash, or nil if another holds the lease.
-- include: fleets/fleet

if args.layout and not is_leased('copier') then lease_to('copier', args.holder) end
if fleet.copier ~= args.holder then return false end
local layout = args.layout or {slots = fleet.wanted_slots, placement = fleet.wanted_placement, cron = fleet.wanted_cron}
drop_copy()
set_field('copy', args.copy)
local copy = open_hash(root.fleet .. args.copy, FLEET_FIELDS)
for field, value in pairs({space = args.copy_namespace, ids = fleet.ids, slots = layout.slots,
  placement = layout.placement, cron = layout.cron or '', first_run = fleet.first_run,
  first_step = args.layout and step + 1 or oldest_unfinished_turn()}) do
  copy.set(field, value)
end
return redis.call('HGETALL', root.fleet .. args.copy)
