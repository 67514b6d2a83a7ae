-- args: fleet, ages (whether to read them too)
-- Returns the fields of Counts in fleets/status/models.py.
-- include: fleets/survey
-- include: fleets/ages
-- include: limits/quota
-- include: fleets/layout

local overdue = redis.call('ZCOUNT', ns.turns, '-inf', step - 1)
for _, slot in ipairs(redis.call('ZRANGEBYSCORE', ns.sweeps, '-inf', step - 1)) do
  if tonumber(redis.call('ZSCORE', ns.turns, slot) or step) >= step then
    overdue = overdue + 1
  end
end

-- The waitlist is in order of quota, so one read for each quota passes over all its keys.
local function waitlist_quotas()
  local names, from = {}, '-'
  while true do
    local member = redis.call('ZRANGEBYLEX', ns.waitlist, from, '+', 'LIMIT', 0, 1)[1]
    if not member then return names end
    append(names, string.match(member, '^[^\1\t]*'))
    from = '[' .. names[#names] .. '\n'
  end
end

-- A look stays planned until it finds nothing to release. A change of limits makes all due, with a score of zero.
local function waitlist_lag()
  local first = tonumber(redis.call('ZRANGE', ns.waitlist_checks, 0, 0, 'WITHSCORES')[2] or now)
  return math.max(0, now - (first > 0 and first or number('waitlist_reset_at')) - args.tick)
end

local waitlisted = redis.call('HLEN', ns.waitlisted)
return answer({lag = lag(), overdue_slots = overdue, failing = redis.call('ZCARD', ns.failing),
  parked = redis.call('HLEN', ns.parked), running = redis.call('ZCARD', ns.leases), stuck = redis.call('SCARD', ns.stuck),
  held_until = hold_ends(), is_paused = is_paused() and true, needs_copy = needs_copy(),
  schedules = redis.call('HLEN', ns.schedule_sizes), next_in = redis.call('HLEN', ns.next_in),
  turns_per_step = tostring(schedules.turns_per_step()),
  put_off = math.max(0, redis.call('HLEN', ns.waiting_since) - waitlisted),
  waitlisted = waitlisted > 0 and waitlisted or nil, waitlist_quotas = waitlisted > 0 and waitlist_quotas() or nil,
  waitlist_lag = waitlisted > 0 and waitlist_lag() or nil,
  short_bucket = (quotas.shortest() or {}).id, ages = args.ages and read_ages()})
