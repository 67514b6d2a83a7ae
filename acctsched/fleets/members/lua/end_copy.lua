-- Swaps the copy in.
-- args: fleet, space, holder, asked (how many refresh requests it has), inherited (the
--   last success that its healthy accounts share until their first sweep),
--   restored (for a restore: the fleet's own state; the copy's cursors then come too)
-- Returns 1, 0 if more requests have come, or nil if the lease is lost.
-- include: fleets/fleet

if fleet.copier ~= args.holder or not is_leased('copier') then return false end
if args.asked and redis.call('ZCARD', space .. 'asked') ~= args.asked then return 0 end

local copy_key = root .. 'fleet:' .. fleet.copy
local copy = open_hash(copy_key).fields
drop_space(fleet.space)
for _, field in ipairs({'space', 'slots', 'placement', 'accounts', 'last_page'}) do
  set_field(field, copy[field] or 0)
end
if args.restored then
  local created = math.min(number('created'), tonumber(args.restored.created))
  redis.call('HDEL', fleet_key, 'paused', 'paused_until', 'inherited', 'moved_away')
  for field, value in pairs(args.restored) do set_field(field, value) end
  set_field('created', created)
  redis.call('UNLINK', cursors)
  local restored_cursors = root .. 'cursors:' .. fleet.copy
  if redis.call('EXISTS', restored_cursors) == 1 then redis.call('RENAME', restored_cursors, cursors) end
end
if args.inherited then set_field('inherited', args.inherited) end
redis.call('HDEL', fleet_key, 'copier', 'copier_until', 'copy')
redis.call('DEL', copy_key)
return 1
