-- Swaps the copy in.
-- args: fleet, space, holder, copy, asked (how many refresh requests it has), inherited (the
--   last success that its healthy accounts share until their first sweep)
-- Returns 1, 0 if more requests have come, or nil if the lease is lost.
-- include: fleet

if fleet.copier ~= args.holder or not is_being_copied() then return false end
if redis.call('ZCARD', space .. 'asked') ~= args.asked then return 0 end

local copy_key = root .. 'fleet:' .. args.copy
local copy = open_hash(copy_key).fields
drop_space(fleet.space)
for _, field in ipairs({'space', 'slots', 'placement', 'accounts', 'last_page'}) do
  set_field(field, copy[field] or 0)
end
if args.inherited then set_field('inherited', args.inherited) end
redis.call('HDEL', fleet_key, 'copier', 'copier_until')
redis.call('DEL', copy_key)
return 1
