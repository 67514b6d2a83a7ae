-- Releases accounts from the waitlist just before their bucket can serve them, so that each is woken once. A
-- released account joins the bucket's waiters at once, which keeps its share for it until its `take`. Until then,
-- the waitlist has a reservation for its first account.
-- include: fleets/records
-- include: limits/quota
-- exports: releases

-- An account is released this long before its time, or the shorter time if it would keep a place from other work.
local LEAD, SHORT_LEAD = math.min(600, clock.longest_wait), math.min(20, clock.longest_wait)
-- Nothing announces a free place, so a full bucket is looked at this often.
local PLACE_POLL = 250
-- A released call starts within a second, and its handler has the rest of this time to reach its `take`.
local TIME_TO_TAKE = 1500
local MOST_CHECKED, PAGE = 50, 5

local releases = {}

-- Returns the bucket with this id if the fleet names it in `quota=`.
local function own_bucket(id)
  for _, bucket in ipairs(quotas) do
    if bucket.id == id then return bucket end
  end
end

local function open(id) return own_bucket(id) or limiter.open(id, limiter.limits_of_takes(string.match(id, '^[^\t]*'))) end

-- Returns how many accounts may wait in their places for up to LEAD.
local function spare_places(has_other_work) return has_other_work and math.floor(number('concurrency') / 2) or math.huge end

-- Returns how long before its time the bucket's next account may be released.
local function lead_for(bucket, spare)
  return (spare == math.huge or waiters.ahead_of(bucket, nil, now, 1) < spare) and LEAD or SHORT_LEAD
end

local function reservation_for(cost) return string.format('waitlist:%s|%.14g', args.fleet, cost) end

-- Returns nil if a take can be released now, and otherwise when to look again and when it could be served.
local function blocked_until(bucket, cost, since, lead)
  local count, ahead = reservations.all_ahead_of(bucket, reservation_for(cost), cost, since)
  -- An account whose cost no longer fits is called, so that it fails with the reason.
  for _, limit in ipairs(bucket.limits.windows) do cost = math.min(cost, limit.most) end
  local at = limiter.earliest(bucket, cost, ahead)
  -- Looking again when half of the time is used up releases several at once, and leaves the bucket no gap.
  if at > now + lead then
    return math.ceil(number('concurrency') > 1 and math.max(at - LEAD, now + math.min(at - now, LEAD) / 2) or at - lead), at
  end
  local free_at, is_measured = place_at(bucket, count)
  if not free_at or (is_measured and free_at <= now + lead) then return nil end
  return now + PLACE_POLL, now + PLACE_POLL
end

-- Plans the next look at a bucket for `at`. With `served_at`, the first account gets a reservation for that time.
local function check_at(bucket, at, cost, served_at)
  redis.call('ZADD', ns.waitlist_checks, at, bucket.id)
  if served_at and not own_bucket(bucket.id) then reservations.join(bucket, reservation_for(cost), now, served_at) end
  note_crowded(bucket, at + waitlist.count(bucket.id) * cost * bucket.limits.pace)
  limiter.save(bucket)
end

-- Returns up to `wanted` of a bucket's first accounts that are not leased, and their entries. A sweep's lease
--   does not count, as it has skipped them.
local function first_unleased(id, wanted)
  local keys, size = {}, math.max(wanted, PAGE)
  for offset = 0, MOST_SCANNED, size do
    local page = waitlist.first_keys(id, offset, size)
    for i, holder in ipairs(get_many(ns.leased_accounts, page)) do
      if #keys < wanted and not holder then append(keys, page[i]) end
    end
    if #page < size or #keys == wanted then break end
  end
  return keys, waitlist.read(keys)
end

-- Returns whether a bucket can serve its first account. If not, it plans the next look.
local function is_ready(id, spare)
  local entry = select(2, first_unleased(id, 1))[1]
  if not entry and waitlist.count(id) == 0 then
    redis.call('ZREM', ns.waitlist_checks, id)
    return false
  end
  local bucket, cost = open(id), entry and select(2, waitlist.parse(entry)) or 1
  local at, served_at = now + PLACE_POLL, nil
  if entry then at, served_at = blocked_until(bucket, cost, nil, lead_for(bucket, spare)) end
  if at then check_at(bucket, at, cost, served_at) end
  return not at
end

local function due_buckets() return redis.call('ZRANGEBYSCORE', ns.waitlist_checks, '-inf', now, 'LIMIT', 0, MOST_CHECKED) end

-- Returns whether any account can be released.
function releases.are_due(has_other_work)
  if redis.call('EXISTS', ns.waitlist_checks) == 0 then return false end
  -- A bucket whose limits have changed is looked at now. All are, if it is not known which, or the clock was put back.
  local last_change, seen = limiter.last_change(), number('seen_change')
  local is_clock_back = number('waitlist_seen_at') > now + MAX_STEPS_BACK * args.tick
  if last_change ~= seen or is_clock_back then
    local changed = not is_clock_back and last_change > seen and limiter.changed_since(seen)
    for _, id in ipairs(changed or {}) do redis.call('ZADD', ns.waitlist_checks, 'XX', 'LT', now, id) end
    if not changed then
      redis.call('ZUNIONSTORE', ns.waitlist_checks, 1, ns.waitlist_checks, 'WEIGHTS', 0)
      set_field('waitlist_reset_at', now)
    end
    set_field('seen_change', last_change)
  end
  set_field('waitlist_seen_at', now)
  for _, id in ipairs(due_buckets()) do
    if is_ready(id, spare_places(has_other_work)) then return true end
  end
  return false
end

-- Returns when to look at the waitlist next, if it has accounts.
function releases.next_check()
  local at = tonumber(redis.call('ZRANGE', ns.waitlist_checks, 0, 0, 'WITHSCORES')[2] or '')
  -- The time is rounded up, so that many buckets share one alarm.
  local grid = math.max(1, math.min(50, clock.longest_wait))
  return at and math.ceil(math.max(at, now + 1) / grid) * grid
end

-- Adds to `taken` what one bucket can serve, up to `size` accounts in all. Returns how many takes that is.
local function release_from(bucket, taken, size, spare)
  local keys, entries = first_unleased(bucket.id, size - #taken.keys)
  local cost = entries[1] and select(2, waitlist.parse(entries[1])) or 1
  local first_reservation = reservation_for(cost)
  -- All accounts that are released now join the waiters where the reservation stood, so one turn serves up to LEAD.
  local since = reservations.since(bucket, first_reservation) or now
  local next_at, released, again, served_at = 1, 0, nil, nil
  while keys[next_at] and not again do
    local group
    cost, group = select(2, waitlist.parse(entries[next_at]))
    again, served_at = blocked_until(bucket, cost, since, lead_for(bucket, spare))
    if not again then
      reservations.leave(bucket, first_reservation)
      for i = next_at, math.min(next_at + group - 1, #keys) do
        append(taken.keys, keys[i])
        append(taken.entries, entries[i])
      end
      released, next_at = released + 1, next_at + group
      -- The call needs a permit of this bucket first, which would wait for the call's own waiter.
      if own_bucket(bucket.id) then break end
      local waiter = string.format('%s%04d|%.14g', args.holder, #taken.waiters, cost)
      waiters.join(bucket, waiter, since, now + TIME_TO_TAKE)
      append(taken.waiters, {bucket.id, waiter})
    end
  end
  check_at(bucket, again or (released > 0 and now or now + PLACE_POLL), cost, served_at)
  return released
end

-- Takes up to about `size` accounts off the waitlist. Returns {keys, entries, waiters ([bucket, id] pairs)}.
function releases.take(size, has_other_work)
  local taken, spare = {keys = {}, entries = {}, waiters = {}}, spare_places(has_other_work)
  for _, id in ipairs(due_buckets()) do
    if #taken.keys >= size then break end
    local bucket = open(id)
    local released = release_from(bucket, taken, size, spare)
    -- Accounts that will wait for their bucket use up the places that the process can spare.
    if released > 0 and blocked_until(bucket, 0, now, SHORT_LEAD) then spare = spare - released end
  end
  waitlist.remove(taken.keys)
  return taken
end

-- The calls of these waiters have ended, so what they did not use, and their places, are free for others.
function releases.end_waiters(pairs_of_ids)
  for _, pair in ipairs(pairs_of_ids) do
    local bucket = open(pair[1])
    if waiters.leave(bucket, pair[2]) or bucket.limits.in_flight > 0 then
      redis.call('ZADD', ns.waitlist_checks, 'XX', now, bucket.id)
    end
  end
end
