-- A bucket's waiters are the callers that wait for it in their own processes, in order of arrival. Each has a
-- ticket, "name|cost". Nobody is served before there is enough for the waiters ahead of it too. A waiter that
-- does not ask again by its deadline is dropped.
-- include: limits/limiter
-- exports: waiters

-- The cost of this many waiters at the front is added up. Any others count as the one who asks.
local MOST_ADDED_UP = 20
-- A waiter has this long beyond the time at which it was told to ask again.
local GRACE = 1000
local MOST_CROWDED_KEYS = 100

local waiters = {}

local function cost_of(ticket) return tonumber(string.match(ticket, '|([^|]*)$') or 1) end

local function remove(bucket, tickets)
  call_in_chunks('ZREM', root.waiters .. bucket.id, tickets)
  call_in_chunks('ZREM', root.waiter_deadlines .. bucket.id, tickets)
end

local function has_waiters(bucket)
  if bucket.has_waiters == nil then
    bucket.has_waiters = limiter.number(bucket, 'waiters_until') > now
    if bucket.has_waiters then
      local deadlines = root.waiter_deadlines .. bucket.id
      remove(bucket, redis.call('ZRANGEBYSCORE', deadlines, '-inf', now, 'LIMIT', 0, 1000))
      -- These deadlines were set on a wrong clock.
      remove(bucket, redis.call('ZRANGEBYSCORE', deadlines, now + 60000, '+inf', 'LIMIT', 0, 1000))
    end
  end
  return bucket.has_waiters
end

-- Returns how many waiters are ahead of a caller that has waited `since` then, and their cost.
function waiters.ahead_of(bucket, ticket, since, cost)
  if not has_waiters(bucket) then return 0, 0 end
  local redis_key = root.waiters .. bucket.id
  local count = ticket and redis.call('ZRANK', redis_key, ticket) or redis.call('ZCOUNT', redis_key, '-inf', since)
  local common_cost = limiter.number(bucket, 'waiter_cost')
  if common_cost > 0 then return count, count * common_cost end
  local added_up = math.min(count, MOST_ADDED_UP)
  local total = (count - added_up) * cost
  for _, other in ipairs(count > 0 and redis.call('ZRANGE', redis_key, 0, added_up - 1) or {}) do
    total = total + cost_of(other)
  end
  return count, total
end

-- Keeps a key's bucket from expiring until then, and lists it among its quota's crowded keys.
function waiters.note_crowded(bucket, ends)
  if ends <= (bucket.noted_until or now) then return end
  -- Noting a second more saves doing this again for each waiter.
  bucket.noted_until = math.ceil(ends) + 1000
  limiter.set(bucket, 'crowded_until', math.max(bucket.noted_until, limiter.number(bucket, 'crowded_until')))
  if not bucket.key then return end
  local redis_key = root.crowded .. bucket.name
  redis.call('ZADD', redis_key, 'GT', bucket.noted_until, bucket.key)
  redis.call('ZREMRANGEBYRANK', redis_key, 0, -MOST_CROWDED_KEYS - 1)
  limiter.expire(redis_key, tonumber(redis.call('ZRANGE', redis_key, -1, -1, 'WITHSCORES')[2]))
end

-- Adds a waiter, or keeps its place. It is to ask again by `back_at`.
function waiters.join(bucket, ticket, since, back_at)
  local deadline = math.ceil(back_at) + GRACE
  local redis_key, deadlines = root.waiters .. bucket.id, root.waiter_deadlines .. bucket.id
  if not has_waiters(bucket) then
    -- Any that were left from an earlier crowd have lapsed.
    redis.call('UNLINK', redis_key, deadlines)
    limiter.set(bucket, 'waiter_cost', cost_of(ticket))
  elseif cost_of(ticket) ~= limiter.number(bucket, 'waiter_cost') then
    limiter.set(bucket, 'waiter_cost', 0)
  end
  bucket.has_waiters = true
  redis.call('ZADD', redis_key, 'NX', since, ticket)
  redis.call('ZADD', deadlines, deadline, ticket)
  if deadline > (bucket.waiters_kept_until or 0) then
    -- Keeping them a second longer saves doing this again for each waiter.
    bucket.waiters_kept_until = math.max(deadline + 1000, limiter.number(bucket, 'waiters_until'))
    limiter.set(bucket, 'waiters_until', bucket.waiters_kept_until)
    limiter.expire(redis_key, bucket.waiters_kept_until)
    limiter.expire(deadlines, bucket.waiters_kept_until)
  end
  waiters.note_crowded(bucket, bucket.waiters_kept_until)
end

-- Returns whether it was among them.
function waiters.leave(bucket, ticket)
  if not has_waiters(bucket) then return false end
  -- The sets are deleted with their last waiter, and must then be given an expiry again.
  bucket.waiters_kept_until = nil
  redis.call('ZREM', root.waiter_deadlines .. bucket.id, ticket)
  return redis.call('ZREM', root.waiters .. bucket.id, ticket) == 1
end

-- Returns about when a place will be free for a caller with `count` waiters ahead, or nil if one is now. The
--   second value tells whether that rests on a measured `place_time`.
function waiters.place_at(bucket, count)
  local short_by = count + 1 - limiter.free_places(bucket)
  if short_by <= 0 then return nil end
  local place_time = limiter.number(bucket, 'place_time')
  return now + math.ceil(short_by / bucket.limits.in_flight) * (place_time > 0 and place_time or 1000), place_time > 0
end
