-- Releases accounts from the waitlist just before their bucket can serve them, so that each is woken once. A
-- released account gets a ticket among the bucket's waiters, which keeps its share for it until its `take`.
-- include: fleets/records
-- include: limits/waiters
-- exports: releases

-- An account is released this long before its time, or the shorter time if it would keep a place from other work.
local LEAD, SHORT_LEAD = math.min(600, clock.longest_wait), math.min(20, clock.longest_wait)
-- Nothing announces a free place, so a full bucket is looked at this often.
local PLACE_POLL = 250
-- A released call starts within a second, and a ticket has this long on top for the handler to reach its `take`.
local TICKET_TIME = 1500
local MOST_CHECKED, PAGE = 50, 5

local releases = {}

local function open(id) return limiter.open(id, limiter.limits_of_takes(string.match(id, '^[^\t]*'))) end

-- Returns how many accounts may wait in their places for up to LEAD.
local function spare_places(has_other_work) return has_other_work and math.floor(number('concurrency') / 2) or math.huge end

local function lead_for(bucket, spare)
  return (spare == math.huge or waiters.ahead_of(bucket, nil, now, 1) < spare) and LEAD or SHORT_LEAD
end

-- Other callers would keep the waiters from ever being few enough. Among them, the waitlist goes to the front, with half.
local function is_shared(bucket) return limiter.number(bucket, 'newcomers_until') > now end

-- Returns nil if a take can be released now, after `released` others in this script, and otherwise when to look again.
local function blocked_until(bucket, cost, released, lead)
  local count, ahead = 2 * released, 2 * released * cost
  if not is_shared(bucket) then count, ahead = waiters.ahead_of(bucket, nil, now, cost) end
  -- An account whose cost no longer fits is called, so that it fails with the reason.
  for _, limit in ipairs(bucket.limits.windows) do cost = math.min(cost, limit.most) end
  local at = limiter.earliest(bucket, cost, ahead)
  -- Looking again when half of the time is used up releases several at once, and leaves the bucket no gap.
  if at > now + lead then
    return math.ceil(number('concurrency') > 1 and math.max(at - LEAD, now + math.min(at - now, LEAD) / 2) or at - lead)
  end
  local place_at, is_measured = waiters.place_at(bucket, count)
  if not place_at or (is_measured and place_at <= now + lead) or (is_shared(bucket) and released == 0) then return nil end
  return now + PLACE_POLL
end

local function check_at(bucket, at, cost)
  redis.call('ZADD', ns.waitlist_checks, at, bucket.id)
  waiters.note_crowded(bucket, at + waitlist.count(bucket.id) * cost * bucket.limits.pace)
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
  local at = not entry and now + PLACE_POLL or blocked_until(bucket, cost, 0, lead_for(bucket, spare))
  if at then check_at(bucket, at, cost) end
  return not at
end

local function due_buckets() return redis.call('ZRANGEBYSCORE', ns.waitlist_checks, '-inf', now, 'LIMIT', 0, MOST_CHECKED) end

-- Returns whether any account can be released.
function releases.are_due(has_other_work)
  if redis.call('EXISTS', ns.waitlist_checks) == 0 then return false end
  local changes = redis.call('HGET', meta, META.limit_changes) or '0'
  -- No look is planned further ahead than a window or a hold, unless the clock was wrong.
  if changes ~= (fleet.limit_changes or '0') or number('waitlist_seen_at') > now + MAX_STEPS_BACK * args.tick then
    set_field('limit_changes', changes)
    set_field('waitlist_reset_at', now)
    redis.call('ZUNIONSTORE', ns.waitlist_checks, 1, ns.waitlist_checks, 'WEIGHTS', 0)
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

-- Takes up to about `size` accounts off the waitlist. Returns their keys, their entries, and [bucket, ticket] pairs.
function releases.take(size, has_other_work)
  local keys, entries, tickets, spare = {}, {}, {}, spare_places(has_other_work)
  for _, id in ipairs(due_buckets()) do
    if #keys >= size then break end
    local bucket, released, taken, again, cost = open(id), 0, 0, nil, 1
    local first_keys, first_entries = first_unleased(id, size - #keys)
    while first_keys[taken + 1] and not again do
      local group
      cost, group = select(2, waitlist.parse(first_entries[taken + 1]))
      again = blocked_until(bucket, cost, released, lead_for(bucket, spare))
      if not again then
        local ticket = string.format('%s%04d|%.14g', args.holder, #tickets, cost)
        waiters.join(bucket, ticket, is_shared(bucket) and 0 or now, now + TICKET_TIME)
        append(tickets, {id, ticket})
        for i = taken + 1, math.min(taken + group, #first_keys) do
          keys[#keys + 1], entries[#keys + 1] = first_keys[i], first_entries[i]
        end
        released, taken = released + 1, taken + group
      end
    end
    if released > 0 and blocked_until(bucket, 0, 0, SHORT_LEAD) then spare = spare - released end
    if released > 0 then limiter.set(bucket, 'released_until', now + TICKET_TIME) end
    if released > 0 and is_shared(bucket) then
      again = math.ceil(math.max(again or now, now + 2 * released * cost * bucket.limits.spacing))
    end
    check_at(bucket, again or (released > 0 and now or now + PLACE_POLL), cost)
  end
  waitlist.remove(keys)
  return keys, entries, tickets
end

-- The calls that these tickets were for have ended, so what they did not use, and their places, are free for others.
function releases.end_tickets(tickets)
  for _, pair in ipairs(tickets) do
    local bucket = open(pair[1])
    if waiters.leave(bucket, pair[2]) or bucket.limits.in_flight > 0 then
      redis.call('ZADD', ns.waitlist_checks, 'XX', now, bucket.id)
    end
  end
end
