-- Enforces a quota: gives a process permits to start calls, and notes how many calls it has in flight.
-- args: fleet, holder, running (its calls in flight or permitted), wanted, concurrency (its most calls at
--   once), within (how many milliseconds it can wait)
-- Returns {granted, worth_waiting (whether to ask again), first_in, spacing, good_for, alarm}. The three times
--   are microseconds: until the first permit, between two, and for which each stays valid.
-- include: limits/quota

if not quota then return by_name({granted = args.wanted, worth_waiting = true, good_for = 1e9}) end
local good_for = spacing > 0 and 0.6 * margin_of(quota) or 1e6
local count, first = args.wanted, now

local others, before
if most_in_flight > 0 then
  local total, by_holder = calls_in_flight()
  before = by_holder[args.holder] or 0
  others = total - before
  if most_in_flight - others < args.concurrency then
    count = math.max(0, math.min(count, most_in_flight - others - args.running))
  end
end
if spacing > 0 then
  first = math.max(next_permit_at(), now - good_for / 2)
  -- Permits cover at most 50 ms, so that processes alternate and a hold takes effect soon.
  local covered = math.max(0, math.min(50, now + clock.longest_wait - first))
  count = math.min(count, math.floor(covered / spacing) + 1)
end
local worth_waiting = first <= now + math.min(args.within, clock.longest_wait) and not is_on_hold()
if not worth_waiting then count = 0 end

if count > 0 then
  if spacing > 0 then quota.set('next', first + count * spacing) end
  note_use(count)
end

local alarm
if others then
  local holding = math.min(args.running + count, math.max(args.concurrency, args.running))
  if holding > 0 then
    redis.call('HSET', quota.in_flight_key, args.holder, holding .. ',' .. new_deadline)
  else
    redis.call('HDEL', quota.in_flight_key, args.holder)
  end
  if others + math.max(before, holding) >= most_in_flight then quota.set('short_until', now + 1000) end
  if others + holding < most_in_flight and quota.number('starved') == 1 then
    quota.set('starved', 0)
    alarm = book_alarm(now)
  end
end
return by_name({granted = count, worth_waiting = worth_waiting, first_in = (first - now) * 1000,
  spacing = spacing * 1000, good_for = good_for * 1000, alarm = alarm})
