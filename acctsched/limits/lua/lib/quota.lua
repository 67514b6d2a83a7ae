-- The quotas of the fleet that a script runs for, and how it shares them. When a quota is short, the fleet with
-- the lowest `used:<fleet>` goes first. That is its calls divided by the calls that it needs each step, so all
-- the fleets' periods stretch in proportion.
-- include: fleets/schedules
-- include: limits/waiters
-- include: runtime/alarms
-- exports: quotas, provider, hold_ends, is_on_hold

-- `quotas` lists the fleet's buckets, and has this library's functions. A bucket's `shares` is the hash in
-- which fleets note their use of it. That is apart from a key's own hash, which expires.
local quotas = {spacing = 0}
for id in string.gmatch(fleet.quota or '', '[^\n]+') do
  local bucket = limiter.open(id)
  bucket.shares = bucket.key and open_hash(root.quota .. id .. '\t', QUOTA_FIELDS) or bucket.quota
  quotas.spacing = math.max(quotas.spacing, bucket.limits.spacing)
  append(quotas, bucket)
end
-- This hash has what is known of the provider's refusals. A fleet with no quota keeps its own, and its own hold.
local provider = quotas[1] and quotas[1].shares or fleet_hash
local RESERVATION = 'fleet:' .. args.fleet .. '|1'

local function hold_ends()
  local ends = quotas[1] and 0 or number('hold_until')
  for _, bucket in ipairs(quotas) do ends = math.max(ends, limiter.hold_ends(bucket)) end
  return ends
end

local function is_on_hold() return hold_ends() > now end

function quotas.hold(ends)
  if not quotas[1] then set_field('hold_until', math.max(number('hold_until'), ends)) end
  for _, bucket in ipairs(quotas) do
    limiter.hold(bucket, ends)
    limiter.save(bucket)
  end
end

function quotas.end_holds()
  if not quotas[1] then set_field('hold_until', 0) end
  for _, bucket in ipairs(quotas) do limiter.end_hold(bucket) end
end

local function steps_per_call()
  return math.max(1, number('bulk')) / math.max(schedules.turns_per_step(), 1 / schedules.of(0).period)
end

-- Returns how many calls a fleet may get ahead of the others: about a quarter of a second of a rate.
local function slack_calls(bucket)
  local limits = bucket.limits
  if limits.cap > 0 and limits.pace > limits.spacing then return math.max(1, limits.cap / 20) end
  return limits.spacing > 0 and 250 / limits.spacing or limits.in_flight
end

local function least_used_by_others(shares)
  local least
  for field, value in pairs(shares.fields) do
    local other = string.match(field, '^waits:(.*)')
    if other and other ~= args.fleet and tonumber(value) > now then
      least = math.min(least or math.huge, shares.number('used:' .. other))
    end
  end
  return least
end

function quotas.note_use(bucket, calls)
  local shares = bucket.shares
  local field, least = 'used:' .. args.fleet, least_used_by_others(shares)
  -- Calls that a fleet made while no other fleet wanted quota do not count against it.
  local before = math.min(shares.number(field), (least or math.huge) + 4 * slack_calls(bucket) * steps_per_call())
  shares.set(field, before + calls * steps_per_call())
  shares.set('level', least or shares.number(field))
  reservations.leave(bucket, RESERVATION)
end

-- Notes whether this fleet wants a bucket. A fleet that starts waiting is set level with the others.
local function note_demand_for(bucket, is_wanted)
  local shares, field = bucket.shares, 'waits:' .. args.fleet
  if not is_wanted then
    if shares.number(field) > 0 then shares.set(field, 0) end
    return reservations.leave(bucket, RESERVATION)
  end
  if shares.number(field) <= now then
    local level = least_used_by_others(shares) or shares.number('level')
    shares.set('used:' .. args.fleet, math.max(level, shares.number('used:' .. args.fleet)))
  end
  local at, limit = limiter.earliest(bucket, 1, 0)
  shares.set(field, math.max(at, now) + 3000)
  if at > now and limit == 'cap' then shares.set('short_until', at + 3000) end
end

-- A fleet that one quota keeps waiting for long does not want its others meanwhile, or their fleets would wait for it.
function quotas.note_demand(has_work)
  local latest = now
  for _, bucket in ipairs(has_work and quotas[2] and quotas or {}) do latest = math.max(latest, (limiter.earliest(bucket, 1, 0))) end
  for _, bucket in ipairs(quotas) do
    note_demand_for(bucket, has_work and latest <= math.max(now, (limiter.earliest(bucket, 1, 0))) + 1000)
  end
end

local function is_short(bucket)
  local hold = limiter.hold_ends(bucket)
  local follows_hold = hold > 0 and now < hold + 3000
  return follows_hold or math.max(limiter.next_start(bucket) + 200, bucket.shares.number('short_until')) > now
end

-- Returns the bucket that keeps the fleet waiting longest, if any is short.
function quotas.shortest()
  local found, latest
  for _, bucket in ipairs(quotas) do
    local at = limiter.earliest(bucket, 1, 0)
    if (is_short(bucket) or bucket.shares.number('starved') == 1) and at > (latest or 0) then found, latest = bucket, at end
  end
  return found
end

-- Returns how many calls the fleet may make before it is ahead of the others that want a bucket.
function quotas.calls_within_share(bucket)
  local least = is_short(bucket) and least_used_by_others(bucket.shares)
  if not least then return math.huge end
  return (least - bucket.shares.number('used:' .. args.fleet)) / steps_per_call() + slack_calls(bucket)
end

function quotas.is_ahead_of_others()
  for _, bucket in ipairs(quotas) do
    if quotas.calls_within_share(bucket) < 0 then return true end
  end
  return false
end

-- Returns when to look again if others are waiting for a bucket and the fleet must let them go first, or else nil.
-- It notes their cost in the bucket's `ahead`.
function quotas.yields_until(bucket)
  local count, ahead = reservations.all_ahead_of(bucket, RESERVATION, 1)
  bucket.ahead = ahead
  local at = count > 0 and math.max(limiter.earliest(bucket, 1, ahead), place_at(bucket, count) and now + 60 or 0)
  if not at or at <= now + math.min(50, clock.longest_wait) then return nil end
  reservations.join(bucket, RESERVATION, now, at)
  limiter.save(bucket)
  return math.ceil(math.max(at - math.min(500, clock.longest_wait), math.min(at, now + 100)))
end

-- Returns until when no batch is to be claimed, so that no process sleeps long for a permit.
function quotas.blocked_until()
  local latest = 0
  for _, bucket in ipairs(quotas) do
    latest = math.max(latest, math.ceil(limiter.earliest(bucket, 1, 0) - math.min(500, clock.longest_wait)))
  end
  for _, bucket in ipairs(latest <= now and quotas or {}) do
    local yields_until = quotas.yields_until(bucket)
    if yields_until then return yields_until end
    if limiter.free_places(bucket) <= 0 then
      -- take_permits sees this field when a call ends, and books an alarm. A `take` that ends books none.
      bucket.shares.set('starved', 1)
      return bucket.quota.fields.taken and now + 250 or math.huge
    end
  end
  return latest
end

function quotas.forget_fleet()
  for _, bucket in ipairs(quotas) do bucket.shares.delete('used:' .. args.fleet, 'waits:' .. args.fleet, 'lot:' .. args.fleet) end
end
