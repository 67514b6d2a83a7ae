-- Stores a fleet's definition. A fleet that has accounts keeps its layout until a worker has copied it.
-- args: fleet, definition, layout, namespace (an unused one), limits (of its quotas, by name), overwrite
-- include: limits/limiter
-- schema: FLEET_FIELDS
-- schema: NAMESPACE_KEYS

local fleet = open_hash(root.fleet .. args.fleet, FLEET_FIELDS)
if fleet.fields.space and not args.overwrite then return end

for field, value in pairs(args.definition) do fleet.set(field, value) end
if not fleet.fields.space then fleet.set('created', now) end
local ns = names_of(NAMESPACE_KEYS, prefix .. (fleet.fields.space or args.namespace) .. ':')
local has_other_layout = false
for field, value in pairs(args.layout) do has_other_layout = has_other_layout or (fleet.fields[field] or '') ~= value end
-- A restore or a sync is about to fill the fleet, and a new layout would make it fail.
local is_being_filled = fleet.fields.copier or fleet.fields.syncer
if has_other_layout and not is_being_filled and redis.call('EXISTS', ns.page_index, ns.sweeps, ns.leases) == 0 then
  -- A new namespace makes the scripts refuse every key that a caller has worked out for the old layout.
  for name in pairs(NAMESPACE_KEYS) do redis.call('UNLINK', ns[name]) end
  fleet.set('space', args.namespace)
  for field, value in pairs(args.layout) do fleet.set(field, value) end
end
local is_beyond_format_1 = (args.layout.cron or '') ~= '' or string.find(args.definition.quota, '[\t\n]')
for name, limits in pairs(args.limits) do
  local quota = limiter.open_quota(name)
  for field, value in pairs((args.overwrite or not quota.fields.calls) and limits or {}) do quota.set(field, value) end
  is_beyond_format_1 = is_beyond_format_1 or quota.number('cap') > 0
end
if args.definition.breaker == 0 then fleet.delete('allowance') end
redis.call('SADD', root.fleets, args.fleet)
record_format()
if is_beyond_format_1 then use_latest_format() end
