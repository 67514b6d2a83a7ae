-- The quota of the fleet that a script runs for. Calls are spaced evenly, and `next` is when the next may
-- start. When the quota is short, the fleet with the lowest `used:<fleet>` goes first. That is its calls
-- divided by the calls that it needs each step, so all the fleets' periods stretch in proportion.
-- include: fleets/schedules
-- include: limits/limits
-- include: runtime/alarms
-- exports: quota, spacing, most_in_flight, provider, is_on_hold, next_permit_at, calls_in_flight, note_use
-- exports: note_demand, is_quota_short, is_ahead_of_others, quota_blocks_until

local quota = (fleet.quota or '') ~= '' and open_quota(fleet.quota)
local spacing = quota and spacing_of(quota) or 0
local most_in_flight = quota and limit_of(quota, 'in_flight') or 0
-- This hash keeps the hold from a RetryAfter(scope="quota"). A fleet with no quota keeps its own.
local provider = quota or fleet_hash

local function is_on_hold() return provider.number('hold_until') > now end

local function next_permit_at()
  -- A time further off than this was worked out under a lower limit, or on a wrong clock.
  if quota.number('next') > now + 1100 + spacing then quota.set('next', now + spacing) end
  return quota.number('next')
end

-- Returns the calls in flight in all and by holder, and forgets those of dead processes.
local function calls_in_flight()
  local total, by_holder, expired = read_in_flight(quota, is_live)
  call_in_chunks('HDEL', quota.in_flight_key, expired)
  return total, by_holder
end

local function steps_per_call()
  return math.max(1, number('bulk')) / math.max(schedules.turns_per_step(), 1 / schedules.of(0).period)
end

-- Returns how far a fleet may get ahead of the others: about a quarter of a second of quota.
local function slack()
  return (spacing > 0 and 250 / spacing or most_in_flight) * steps_per_call()
end

local function least_used_by_others()
  local least
  for field, value in pairs(quota.fields) do
    local other = string.match(field, '^waits:(.*)')
    if other and other ~= args.fleet and tonumber(value) > now then
      least = math.min(least or math.huge, quota.number('used:' .. other))
    end
  end
  return least
end

local function note_use(calls)
  local field, least = 'used:' .. args.fleet, least_used_by_others()
  -- Calls that a fleet made while no other fleet wanted quota do not count against it.
  local before = math.min(quota.number(field), (least or math.huge) + 4 * slack())
  quota.set(field, before + calls * steps_per_call())
  quota.set('level', least or quota.number(field))
end

-- Notes whether this fleet wants quota. A fleet that starts waiting is set level with the others.
local function note_demand(has_work)
  local field = 'waits:' .. args.fleet
  if not has_work then
    if quota.number(field) > 0 then quota.set(field, 0) end
    return
  end
  if quota.number(field) <= now then
    local level = least_used_by_others() or quota.number('level')
    quota.set('used:' .. args.fleet, math.max(level, quota.number('used:' .. args.fleet)))
  end
  quota.set(field, math.max(next_permit_at(), now, quota.number('hold_until')) + 3000)
end

local function is_quota_short()
  local follows_hold = quota.number('hold_until') > 0 and now < quota.number('hold_until') + 3000
  return follows_hold or math.max(next_permit_at() + 200, quota.number('short_until')) > now
end

local function is_ahead_of_others()
  local least = is_quota_short() and least_used_by_others()
  return least and quota.number('used:' .. args.fleet) > least + slack()
end

-- Returns until when no batch is to be claimed, so that no process sleeps long for a permit.
local function quota_blocks_until()
  if most_in_flight > 0 and calls_in_flight() >= most_in_flight then
    -- take_permits sees this field when a call ends, and books an alarm.
    quota.set('starved', 1)
    return math.huge
  end
  return math.ceil(next_permit_at() - math.min(500, clock.longest_wait))
end
