-- Swaps the copy in for the fleet.
-- args: fleet, namespace, holder, requests (how many refresh requests the copy has), inherited (the last
--   success that its regular accounts share until their first sweep), restored (for a restore: the fleet's
--   own fields; the copy's cursors then come too)
-- Returns "swapped", "more requests" if the copy lacks some, or nil if the lease is lost.
-- include: fleets/fleet

if not holds_role('copier', args.holder) then return false end
if args.requests and redis.call('ZCARD', ns.requested) ~= args.requests then return 'more requests' end

local copy_key = root.fleet .. fleet.copy
local copy = open_hash(copy_key, FLEET_FIELDS).fields
drop_namespace(fleet.space)
for _, field in ipairs({'space', 'slots', 'placement', 'cron', 'accounts', 'last_page'}) do
  set_field(field, copy[field] or 0)
end
for _, field in ipairs({'scheduled', 'scheduled_rate', 'planned_in'}) do
  if copy[field] then set_field(field, copy[field]) else fleet_hash.delete(field) end
end
-- The slots have changed, so a pass in progress begins again.
if fleet.pass_from then
  set_field('pass_from', 0)
  set_field('pass_done', 0)
end
if args.restored then
  local created = math.min(number('created'), tonumber(args.restored.created))
  fleet_hash.delete('paused', 'paused_until', 'inherited', 'moved_away')
  for field, value in pairs(args.restored) do set_field(field, value) end
  set_field('created', created)
  redis.call('UNLINK', cursors)
  local restored_cursors = root.cursors .. fleet.copy
  if redis.call('EXISTS', restored_cursors) == 1 then redis.call('RENAME', restored_cursors, cursors) end
end
if args.inherited then set_field('inherited', args.inherited) end
fleet_hash.delete('copier', 'copier_until', 'copy')
redis.call('DEL', copy_key)
return 'swapped'
