-- Changes the schedules of a few accounts.
-- args: fleet, namespace, keys (home keys), slots (the one that each is to have), schedules (of those slots),
--   sync (its holder, if this is part of one), dry_run
-- Returns {changed (how many), absent (the tokens of those that are not members)}.
-- include: fleets/reschedules

if not args.dry_run then refuse_during_copy() end
if args.sync and not holds_role('syncer', args.sync) then refuse('sync') end
schedules.check(args.schedules)

local members, slots, tokens, absent = {}, {}, {}, {}
for i, home_key in ipairs(args.keys) do
  local key, token = locate(home_key), token_of(home_key)
  if key == home_key and not join_state_of(key, 0) then
    append(absent, token)
  elseif not (args.sync and redis.call('SISMEMBER', touched, token) == 1) then
    append(members, key)
    append(slots, args.slots[i])
    append(tokens, token)
  end
end
if members[1] and not args.dry_run then schedules.register(args.schedules) end

local changed = reschedule(members, slots, args.dry_run)
if not args.dry_run then
  if not args.sync and is_leased('syncer') then call_in_chunks('SADD', touched, tokens) end
  log_move(args.fleet, args.fleet, changed)
end
return by_name({changed = #changed, absent = absent})
