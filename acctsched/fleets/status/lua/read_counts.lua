-- args: fleet, ages (whether to read them too)
-- Returns the fields of Counts in fleets/status/models.py.
-- include: fleets/survey
-- include: fleets/admission
-- include: fleets/ages

local overdue = redis.call('ZCOUNT', ns.turns, '-inf', step - 1)
for _, slot in ipairs(redis.call('ZRANGEBYSCORE', ns.sweeps, '-inf', step - 1)) do
  if tonumber(redis.call('ZSCORE', ns.turns, slot) or step) >= step then
    overdue = overdue + 1
  end
end
return answer({lag = lag(), overdue_slots = overdue, failing = redis.call('ZCARD', ns.failing),
  parked = redis.call('HLEN', ns.parked), running = redis.call('ZCARD', ns.leases), stuck = redis.call('SCARD', ns.stuck),
  held_until = hold_ends(), is_paused = is_paused() and true, needs_copy = needs_copy(),
  schedules = redis.call('HLEN', ns.schedule_sizes), next_in = redis.call('HLEN', ns.next_in),
  turns_per_step = tostring(schedules.turns_per_step()),
  waitlisted = redis.call('HLEN', ns.waitlisted), waitlist_buckets = redis.call('ZRANGE', ns.waitlist_checks, 0, 19),
  short_bucket = (quotas.shortest() or {}).id, ages = args.ages and read_ages()})
