-- Parks accounts. With no reason it unparks them.
-- args: fleet, namespace, keys, reason
-- Returns {members (how many of them are), alarm}.
-- include: fleets/records
-- include: fleets/directory
-- include: fleets/first_runs
-- include: fleets/fleet_events
-- include: runtime/alarms

refuse_during_copy()
if args.reason then set_field('parks', number('parks') + 1) end
local members, parks = 0, {}
for _, given in ipairs(args.keys) do
  local key = locate(given)
  if read_record(key) then
    members = members + 1
    if args.reason then
      if own_record(key) then give_own_record(key) end
      waitlist.remove({key})
      redis.call('ZREM', ns.open_requests, key)
      if redis.call('HSET', ns.parked, key, args.reason) == 1 then append(parks, {key = key, error = args.reason}) end
      redis.call('ZADD', ns.irregular, 0, key)
    else
      redis.call('HDEL', ns.parked, key)
      unindex_if_regular(key)
      if is_owed_first_run(read_record(key)) then redis.call('ZADD', ns.first_runs, now, key) end
    end
    index_age(key)
  end
end
fleet_events.publish('account_parked', parks)
return by_name({members = members, alarm = events.due_at() and alarm_for(events.due_at())})
