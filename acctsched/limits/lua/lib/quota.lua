-- The fleet's quota, if it has one. Calls are spaced evenly: `next` is when the next may start.
-- When quota is short, fleets take turns by `used:<fleet>`: the calls each has made, counted in
-- steps' worth of its accounts. That makes all of them stretch in proportion.
-- include: fleets/fleet
-- include: runtime/alarms

local quota = (fleet.quota or '') ~= '' and open_hash(root .. 'quota:' .. fleet.quota)
-- Where RetryAfter for a whole quota is kept.
local provider = quota or fleet_hash

-- An operator's setting outranks the code's. Zero is no limit.
local function limit(name) return tonumber(quota.fields['set_' .. name] or quota.fields[name] or 0) end

-- Calls are spread over a little more than the rate's unit, as none starts exactly on time.
local function margin() return math.max(25, limit('window') / 200) end
local function spacing() return limit('calls') > 0 and (limit('window') + margin()) / limit('calls') or 0 end

local function next_start()
  -- Later than this, it was reckoned under a lower limit or a clock that was ahead.
  local latest = now + 1100 + spacing()
  if quota.number('next') > latest then quota.set('next', now + spacing()) end
  return quota.number('next')
end

local function calls_in_flight(except)
  local name, total = root .. 'in_flight:' .. fleet.quota, 0
  for holder, value in pairs(open_hash(name).fields) do
    local count, deadline = string.match(value, '^(%d+),(%d+)$')
    if math.abs(tonumber(deadline or 0) - args.lease - now) > args.lease then
      redis.call('HDEL', name, holder)
    elseif holder ~= except then
      total = total + count
    end
  end
  return total
end

local function steps_per_call()
  return slot_count * math.max(1, number('bulk')) / math.max(1, number('accounts'))
end

-- How far ahead of the others a fleet may get: about a quarter of a second of quota.
local function slack()
  return (spacing() > 0 and 250 / spacing() or limit('in_flight')) * steps_per_call()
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
  -- What a fleet took while nobody else wanted it is not held against it.
  local before = math.min(quota.number(field), (least or math.huge) + 4 * slack())
  quota.set(field, before + calls * steps_per_call())
  quota.set('level', least or quota.number(field))
end

local function note_waiting(has_work)
  local field = 'waits:' .. args.fleet
  if not has_work then
    if quota.number(field) > 0 then quota.set(field, 0) end
    return
  end
  if quota.number(field) <= now then
    local level = least_used_by_others() or quota.number('level')
    quota.set('used:' .. args.fleet, math.max(level, quota.number('used:' .. args.fleet)))
  end
  quota.set(field, math.max(next_start(), now, quota.number('hold_until')) + 3000)
end

local function is_short()
  local follows_hold = quota.number('hold_until') > 0 and now < quota.number('hold_until') + 3000
  return follows_hold or math.max(next_start() + 200, quota.number('short_until')) > now
end

local function is_ahead_of_others()
  local least = is_short() and least_used_by_others()
  return least and quota.number('used:' .. args.fleet) > least + slack()
end

-- Until when no batch is to be claimed, so that no process waits long for quota.
local function quota_hold()
  if limit('in_flight') > 0 and calls_in_flight() >= limit('in_flight') then
    quota.set('starved', 1)  -- the next call to end books an alarm
    return math.huge
  end
  -- A manual clock stands still while a process waits.
  return math.ceil(next_start() - (args.now and 0 or 500))
end
