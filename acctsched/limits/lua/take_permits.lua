-- Enforces a fleet's quotas: gives a process permits to start calls, and notes how many calls it has in flight.
-- args: fleet, holder, running (its calls in flight or permitted), wanted, concurrency (its most calls at
--   once), within (how many milliseconds it can wait), unused and late (each [at, latest, count] of earlier
--   permits, newest first)
-- Returns {granted, worth_waiting (whether to ask again), first (the first permit's instant, as text), first_in,
--   spacing (text), good_for, alarm}. `first_in` and `good_for`, for which each permit stays valid, are microseconds.
-- include: limits/quota

if not quotas[1] then return by_name({granted = args.wanted, worth_waiting = true, good_for = 1e9}) end
local count, first, good_for, spacing = args.wanted, 0, math.huge, quotas.spacing

for _, bucket in ipairs(quotas) do
  for _, unused in ipairs(args.unused) do limiter.give_back(bucket, unused[3], unused[1], unused[2]) end
  for _, late in ipairs(args.late) do limiter.redate(bucket, late[3], late[2], math.max(late[2], now)) end
  local limits = bucket.limits
  first, good_for = math.max(first, (limiter.earliest(bucket, 1, 0))), math.min(good_for, limits.good_for)
  if limits.in_flight > 0 then
    local total, by_holder = limiter.places(bucket)
    bucket.before = by_holder[args.holder] or 0
    bucket.others = total - bucket.before
    if limits.in_flight - bucket.others < args.concurrency then
      count = math.max(0, math.min(count, limits.in_flight - bucket.others - args.running))
    end
  end
  if args.wanted > 0 and quotas.yields_until(bucket) then count = 0 end
  -- A cap's room comes back in bursts, which the first fleet to ask must not use up.
  if limits.cap > 0 then count = math.min(count, math.max(1, math.ceil(quotas.calls_within_share(bucket)))) end
end
if spacing > 0 then
  -- Permits cover at most 50 ms, so that processes alternate and a hold takes effect soon.
  local covered = math.max(0, math.min(50, now + clock.longest_wait - first))
  count = math.min(count, math.floor(covered / spacing) + 1)
end
local worth_waiting = first <= now + math.min(args.within, clock.longest_wait) and not is_on_hold()
if not worth_waiting then count = 0 end

local function has_room(at, calls)
  for _, bucket in ipairs(quotas) do
    for _, log in ipairs(limiter.logs(bucket)) do
      if usage_log.room_at(log, calls + (bucket.ahead or 0)) > at then return false end
    end
  end
  return true
end

local function spend(at, calls)
  for _, bucket in ipairs(quotas) do limiter.spend(bucket, calls, at, at + good_for) end
end

local granted = 0
if spacing > 0 then
  while granted < count and has_room(first + granted * spacing, 1) do
    spend(first + granted * spacing, 1)
    granted = granted + 1
  end
elseif count > 0 then
  granted = count
  while granted > 1 and not has_room(first, granted) do granted = math.floor(granted / 2) end
  spend(first, granted)
end

local alarm
for _, bucket in ipairs(quotas) do
  if granted > 0 then quotas.note_use(bucket, granted) end
  if bucket.others then
    local most = bucket.limits.in_flight
    local holding = math.min(args.running + granted, math.max(args.concurrency, args.running))
    limiter.set_places(bucket, args.holder, holding)
    limiter.lease_places(bucket, args.holder)
    if bucket.others + math.max(bucket.before, holding) >= most then
      bucket.shares.set('short_until', math.max(now + 1000, bucket.shares.number('short_until')))
    end
    if bucket.others + holding < most and bucket.shares.number('starved') == 1 then
      bucket.shares.set('starved', 0)
      alarm = alarm or book_alarm(now)
    end
  end
  limiter.save(bucket)
end
return by_name({granted = granted, worth_waiting = worth_waiting, first = string.format('%.17g', first),
  first_in = (first - now) * 1000, spacing = string.format('%.17g', spacing), good_for = math.floor(good_for * 1000 + 0.5), alarm = alarm})
