-- args: fleet, ages (whether to read them too)
-- Returns the fields of Counts in fleets/status/models.py.
-- include: fleets/survey
-- include: fleets/layout

-- A quota's hash has fields for each fleet that shares it, so reading it whole for every fleet would take quadratic
-- time. The libraries below get this in place of the usual `open_hash`. It reads only the fields with fixed names.
local function open_hash(redis_key, schema)  -- luacheck: ignore 411
  local names, fields = {}, {}
  for _, stored in pairs(schema) do names[#names + 1] = stored end
  for i, value in ipairs(redis.call('HMGET', redis_key, unpack(names))) do fields[names[i]] = value or nil end
  return {fields = fields, number = function(field) return tonumber(fields[field] or 0) end}
end
-- include: limits/quota

local function overdue_slots()
  local overdue = redis.call('ZCOUNT', ns.turns, '-inf', step - 1)
  for _, slot in ipairs(redis.call('ZRANGEBYSCORE', ns.sweeps, '-inf', step - 1)) do
    if tonumber(redis.call('ZSCORE', ns.turns, slot) or step) >= step then
      overdue = overdue + 1
    end
  end
  return overdue
end

-- Returns the quotas that accounts wait for. The waitlist is in order of quota, so one read skips all keys of each.
local function waitlist_quotas()
  local names, from = {}, '-'
  while true do
    local member = redis.call('ZRANGEBYLEX', ns.waitlist, from, '+', 'LIMIT', 0, 1)[1]
    if not member then return names end
    append(names, string.match(member, '^[^\1\t]*'))
    from = '[' .. names[#names] .. '\n'
  end
end

-- Returns how long, beyond a step, a look at the waitlist has been due. One stays due until it finds nothing to
-- release. A score of zero stands for `waitlist_reset_at`, when a change of limits made every look due.
local function waitlist_lag()
  local first = tonumber(redis.call('ZRANGE', ns.waitlist_checks, 0, 0, 'WITHSCORES')[2] or now)
  return math.max(0, now - (first > 0 and first or number('waitlist_reset_at')) - args.tick)
end

-- Returns {accounts, slots, period in steps} for each of the accounts' own schedules, or for a sample if they are many.
local function schedule_sample()
  local numbers, rows = redis.call('HRANDFIELD', ns.schedule_sizes, 100), {}
  for i, size in ipairs(get_many(ns.schedule_sizes, numbers)) do
    local schedule = schedules.of(numbers[i] * SLOTS_PER_SCHEDULE)
    -- A schedule's text begins with the milliseconds of its period, or of its cron's spread.
    local slots = (string.match(schedule.text or '', '^%d+') or 0) / args.tick
    rows[i] = {tonumber(size), math.max(1, slots), tostring(schedule.period)}
  end
  return rows
end

local waitlisted = redis.call('HLEN', ns.waitlisted)
local counts = {lag = lag(), overdue_slots = overdue_slots(),
  failing = redis.call('ZCARD', ns.failing) - redis.call('ZCARD', ns.parked_failing),
  parked = redis.call('HLEN', ns.parked),
  running = redis.call('ZCARD', ns.leases), stuck = redis.call('SCARD', ns.stuck), next_in = redis.call('HLEN', ns.next_in),
  held_until = hold_ends(), is_paused = is_paused() and true, needs_copy = needs_copy(),
  turns_per_step = tostring(schedules.turns_per_step()), short_bucket = (quotas.shortest() or {}).id,
  put_off = math.max(0, redis.call('HLEN', ns.waiting_since) - waitlisted)}
if counts.lag > 0 then
  counts.newly_failing = redis.call('ZCOUNT', ns.failing_since, '(' .. (fleet.succeeded_at or 0), '+inf')
end
if schedules.are_used() then counts.schedules = redis.call('HLEN', ns.schedule_sizes) end
if (counts.schedules or 0) > 0 and number('bulk') > 1 then counts.schedule_sample = schedule_sample() end
if waitlisted > 0 then
  counts.waitlisted, counts.waitlist_quotas, counts.waitlist_lag = waitlisted, waitlist_quotas(), waitlist_lag()
end
if args.ages then
  -- include: fleets/ages
  counts.ages = read_ages()
end
return answer(counts)
