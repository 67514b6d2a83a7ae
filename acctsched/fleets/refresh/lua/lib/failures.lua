-- A run of failures lasts from an account's first failure until its next success. Meanwhile the account is in
-- ns.failing, by its latest cause, and in ns.failing_since, by when the run began.
-- An account that is parked when its run comes to last a listener's `after` gets no `account_failing` then. It goes
-- into ns.passed_over, scored by the shortest such `after`, and gets the event with its next failure.
-- include: fleets/records
-- include: fleets/fleet_events
-- exports: failures

local failures = {}
local MOST_AT_ONCE = 500

local function last_tick() return tonumber(redis.call('HGET', meta, META.last_tick) or now) end

-- A listener has heard of every run of this fleet that began up to its mark, so accounts store nothing for it.
local function mark_of(listener)
  local mark, declared_at = unpack(redis.call('HMGET', root.listener .. listener.name,
    events.FIELDS.mark .. args.fleet, events.FIELDS.declared_at))
  return tonumber(mark or (declared_at or now) - listener.after)
end

local function take_passed_over(keys)
  if redis.call('EXISTS', ns.passed_over) == 0 then return {} end
  local lengths = get_scores(ns.passed_over, keys)
  call_in_chunks('ZREM', ns.passed_over, keys)
  return lengths
end

-- Records the `account_failing` events that an account missed while it was parked.
local function make_up_for(failure, since, shortest)
  for _, listener in ipairs(fleet_events.listeners_of('account_failing')) do
    if (listener.after or 0) >= shortest and since <= mark_of(listener) then
      fleet_events.record({listener}, {{key = failure.key, error = error_of(failure.record), since = since}})
    end
  end
end

-- `failed` lists {key, cause, record (the new one)}. Call this before the new records are stored.
function failures.add(failed)
  if not failed[1] then return end
  local keys, causes, starts, begun, listeners = {}, {}, {}, {}, {}
  for _, listener in ipairs(fleet_events.listeners_of('account_failing')) do
    if not listener.after then append(listeners, listener) end
  end
  for i, each in ipairs(failed) do keys[i] = each.key end
  local was_failing, since = get_scores(ns.failing, keys), get_scores(ns.failing_since, keys)
  local passed_over = take_passed_over(keys)
  for i, each in ipairs(failed) do
    if passed_over[i] and since[i] then make_up_for(each, tonumber(since[i]), tonumber(passed_over[i])) end
    append(causes, each.cause, each.key)
    if not was_failing[i] then
      append(starts, now, each.key)
      if listeners[1] then append(begun, {key = each.key, error = error_of(each.record), since = now}) end
    elseif not since[i] then
      -- Release 0.1.0 stored only the time of the latest failure.
      append(starts, failed_at_of(own_record(each.key)) or now, each.key)
    end
  end
  call_in_chunks('ZADD', ns.failing, causes)
  call_in_chunks('ZADD', ns.failing_since, starts)
  fleet_events.record(listeners, begun)
end

-- Records `account_recovered` only for runs that had lasted `after` by the last tick, since only those have had their
-- `account_failing`.
local function record_recoveries(listeners, ended)
  local ticked_at, after_length, lasted = last_tick(), listeners[1].after, {}
  for _, run in ipairs(ended) do
    local was_told = not after_length or (run.since <= ticked_at - after_length and after_length < run.passed_over)
    if was_told then append(lasted, {key = run.key, since = run.since}) end
  end
  fleet_events.record(listeners, lasted)
end

-- Listeners with the same `after` get the same event.
local function grouped_by_after(listeners)
  local groups = {}
  for _, listener in ipairs(listeners) do
    groups[listener.after or 0] = groups[listener.after or 0] or {}
    append(groups[listener.after or 0], listener)
  end
  return groups
end

-- These accounts have succeeded. Call this before their new records are stored.
function failures.clear(keys)
  if not keys[1] or redis.call('EXISTS', ns.failing) == 0 then return end
  local listeners, ended, passed_over = fleet_events.listeners_of('account_recovered'), {}, take_passed_over(keys)
  for i, was_failing in ipairs(listeners[1] and get_scores(ns.failing, keys) or {}) do
    if was_failing then
      local record = own_record(keys[i])
      local since = tonumber(redis.call('ZSCORE', ns.failing_since, keys[i]) or failed_at_of(record) or now)
      append(ended, {key = keys[i], since = since, passed_over = tonumber(passed_over[i] or math.huge)})
    end
  end
  for _, group in pairs(grouped_by_after(listeners)) do record_recoveries(group, ended) end
  call_in_chunks('ZREM', ns.failing, keys)
  call_in_chunks('ZREM', ns.failing_since, keys)
end

-- Moves one listener's mark on, with an event for each run that it passes. Returns whether more runs are left.
local function record_lasting_for(listener)
  local hash, field = root.listener .. listener.name, events.FIELDS.mark .. args.fleet
  local from, to = mark_of(listener), last_tick() - listener.after
  if from >= to then
    -- A mark that is ahead of the clock was set on a wrong one.
    if from > now then redis.call('HSET', hash, field, to) end
    return false
  end
  local last = redis.call('ZRANGEBYSCORE', ns.failing_since, from + 1, to, 'WITHSCORES', 'LIMIT', MOST_AT_ONCE, 1)[2]
  local found, lasting = redis.call('ZRANGEBYSCORE', ns.failing_since, from + 1, last or to, 'WITHSCORES'), {}
  for i = 1, #found, 2 do
    local key = found[i]
    if redis.call('HEXISTS', ns.parked, key) == 1 then
      redis.call('ZADD', ns.passed_over, 'LT', listener.after, key)
    elseif redis.call('ZSCORE', ns.failing, key) then
      append(lasting, {key = key, error = error_of(own_record(key)), since = tonumber(found[i + 1])})
    end
  end
  redis.call('HSET', hash, field, last or to)
  fleet_events.record({listener}, lasting)
  return last ~= nil
end

-- Records `account_failing` for some of the runs that have now lasted a listener's `after`. Returns whether to
-- call this again.
function failures.record_lasting()
  local has_more = false
  for _, listener in ipairs(fleet_events.listeners_of('account_failing')) do
    if listener.after and record_lasting_for(listener) then has_more = true end
  end
  return has_more
end
