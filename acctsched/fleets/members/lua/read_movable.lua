-- args: fleet, namespace, keys (home keys)
-- Returns a row for each member: its key; "stuck", "leased" or "free"; and the text of its own schedule.
-- include: fleets/records
-- include: fleets/directory

local members = {}
for _, home_key in ipairs(args.keys) do
  local key = locate(home_key)
  if join_state_of(key, 0) then
    local state = redis.call('SISMEMBER', ns.stuck, key) == 1 and 'stuck' or is_unleased(key) and 'free' or 'leased'
    local slot = redis.call('HGET', ns.reschedules, key) or slot_of(key)
    append(members, {key, state, schedules.number_of(slot) > 0 and schedules.of(slot).text or false})
  end
end
return members
