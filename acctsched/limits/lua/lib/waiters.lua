-- Those who wait for a bucket are served in order of arrival: nobody goes before there is enough for those ahead
-- too. `waiters` are takes that wait in their own processes. `reservations` are for those that come back later: a
-- job's run, a fleet, or a fleet's waitlist. Each has an id, "name|cost", and is dropped if it does not come back.
-- include: limits/limiter
-- exports: waiters, reservations, note_crowded, place_at

-- Where costs differ, those of this many at the front are added up. Any others count as the one who asks.
local MOST_ADDED_UP = 20
local MOST_CROWDED_KEYS = 100

local function cost_of(id) return tonumber(string.match(id, '|([^|]*)$') or 1) end

-- Keeps a key's bucket from expiring until then, and lists it among its quota's crowded keys.
local function note_crowded(bucket, ends)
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

-- Returns about when a place will be free for a caller with `count` ahead of it, or nil if one is now. The second
--   value tells whether that rests on a measured `place_time`.
local function place_at(bucket, count)
  local short_by = count + 1 - limiter.free_places(bucket)
  if short_by <= 0 then return nil end
  local place_time = limiter.number(bucket, 'place_time')
  return now + math.ceil(short_by / bucket.limits.in_flight) * (place_time > 0 and place_time or 1000), place_time > 0
end

-- Makes the functions for one kind. Its members are in two sorted sets: by arrival, and by when they are due back.
local function new_queue(kind, grace)
  local queue, states = {}, {}
  local until_field, cost_field = kind .. '_until', kind .. '_cost'
  local function keys_of(bucket) return root[kind] .. bucket.id, root[kind .. '_due'] .. bucket.id end

  -- Drops those that are overdue. If the first is due much later than it could be served, as after a change of
  -- limits or on a wrong clock, all would keep others waiting for nothing. Those that come back join again.
  local function tidy(bucket)
    local by_arrival, by_due = keys_of(bucket)
    local overdue = redis.call('ZRANGEBYSCORE', by_due, '-inf', now - grace, 'LIMIT', 0, 1000)
    call_in_chunks('ZREM', by_arrival, overdue)
    call_in_chunks('ZREM', by_due, overdue)
    local first = redis.call('ZRANGE', by_arrival, 0, 0)[1]
    local due = first and tonumber(redis.call('ZSCORE', by_due, first) or math.huge)
    if not due or due <= now + 5000 then return first ~= nil end
    local cost = cost_of(first)
    if due <= math.max(now, (limiter.earliest(bucket, cost, 0))) + 5000 + 2 * cost * bucket.limits.spacing then return true end
    redis.call('UNLINK', by_arrival, by_due)
    return false
  end

  function queue.has_any(bucket)
    if not (bucket.state[until_field] or states[bucket]) then return false end
    states[bucket] = states[bucket] or {has_any = limiter.number(bucket, until_field) > now and tidy(bucket)}
    return states[bucket].has_any
  end

  -- Returns how many are ahead of a caller that has waited `since` then, and their cost. `id` is optional.
  function queue.ahead_of(bucket, id, since, cost)
    if not queue.has_any(bucket) then return 0, 0 end
    local by_arrival = keys_of(bucket)
    local count = id and redis.call('ZRANK', by_arrival, id) or redis.call('ZCOUNT', by_arrival, '-inf', since)
    local common_cost = limiter.number(bucket, cost_field)
    if common_cost > 0 then return count, count * common_cost end
    local added_up = math.min(count, MOST_ADDED_UP)
    local total = (count - added_up) * cost
    for _, other in ipairs(count > 0 and redis.call('ZRANGE', by_arrival, 0, added_up - 1) or {}) do total = total + cost_of(other) end
    return count, total
  end

  function queue.since(bucket, id) return queue.has_any(bucket) and tonumber(redis.call('ZSCORE', keys_of(bucket), id) or '') or nil end

  -- Adds one, or keeps its place.
  function queue.join(bucket, id, since, due)
    local by_arrival, by_due = keys_of(bucket)
    if not queue.has_any(bucket) then
      redis.call('UNLINK', by_arrival, by_due)
      limiter.set(bucket, cost_field, cost_of(id))
      states[bucket] = {has_any = true}
    elseif cost_of(id) ~= limiter.number(bucket, cost_field) then
      limiter.set(bucket, cost_field, 0)
    end
    redis.call('ZADD', by_arrival, 'NX', since, id)
    redis.call('ZADD', by_due, math.ceil(due), id)
    local state = states[bucket]
    if due + grace <= (state.kept_until or 0) then return end
    -- Keeping the sets a second longer saves doing this again for each one that joins.
    state.kept_until = math.max(math.ceil(due) + grace + 1000, limiter.number(bucket, until_field))
    limiter.set(bucket, until_field, state.kept_until)
    limiter.expire(by_arrival, state.kept_until)
    limiter.expire(by_due, state.kept_until)
    note_crowded(bucket, math.ceil(due) + grace)
  end

  -- Returns whether it was there.
  function queue.leave(bucket, id)
    if not queue.has_any(bucket) then return false end
    local by_arrival, by_due = keys_of(bucket)
    -- The sets are deleted with their last member, and must then be given an expiry again.
    states[bucket].kept_until = nil
    redis.call('ZREM', by_due, id)
    return redis.call('ZREM', by_arrival, id) == 1
  end

  return queue
end

local waiters, reservations = new_queue('waiters', 1000), new_queue('reservations', 3000)

-- Returns how many are ahead of a fleet or a waitlist that has the reservation `id`, if any, and their cost. It
-- goes behind all waiters if they are only calls that are under way, or each new call would make their waits longer.
function reservations.all_ahead_of(bucket, id, cost, since)
  since = since or reservations.since(bucket, id) or now
  local count, total = reservations.ahead_of(bucket, id, now, cost)
  local has_newcomers = limiter.number(bucket, 'newcomers_until') > now
  local present, their_cost = waiters.ahead_of(bucket, nil, has_newcomers and since or '+inf', cost)
  return count + present, total + their_cost
end
