-- The one limiter behind `take` and fleets' quotas. It works on buckets: a bucket is the use of one quota, or of
-- one key of it, and its id is "name" or "name<tab>key". A key's bucket expires once it is idle.
--
-- A rate spaces takes evenly, and `next` is when the next may start. A rate and a cap each keep a usage log.
-- Places in flight are counted by holder, under a lease.
-- include: storage/leases
-- include: limits/usage_log
-- schema: QUOTA_FIELDS
-- exports: limiter

-- A call does not reach its provider just when it is granted, so each window is longer by a margin. This share of
-- the margin is for a late start, and the rest is for the network.
local LATE_SHARE = 0.6
local LONGEST_CAP_MARGIN, FOR_EVER = 1000, 1e9
-- Fleets book permits up to about a second ahead.
local BOOKED_AHEAD = 1100
-- A caller that comes late may make up for this much of a rate.
local LONGEST_CATCH_UP = 100
local MOST_CHANGES = 1000

local limiter = {LIMIT_FIELDS = {'calls', 'window', 'cap', 'cap_window', 'in_flight'}}
local quotas, buckets = {}, {}

function limiter.open_quota(name)
  quotas[name] = quotas[name] or open_hash(root.quota .. name, QUOTA_FIELDS)
  return quotas[name]
end

-- Stores an operator's limits for a whole quota. With `replace`, those that are not given are cleared.
function limiter.override(quota, limits, replace)
  for _, field in ipairs(limiter.LIMIT_FIELDS) do
    if limits[field] then quota.set('set_' .. field, limits[field]) elseif replace then quota.delete('set_' .. field) end
  end
end

-- Returns the limits in force. A key's override outranks the quota's, and that outranks the code's.
local function limits_in_force(quota, declared, of_key)
  local limits = {windows = {}, spacing = 0, good_for = FOR_EVER}
  for _, field in ipairs(limiter.LIMIT_FIELDS) do
    limits[field] = tonumber(of_key and of_key[field] or quota.fields['set_' .. field] or declared[field] or 0)
  end
  local function add_window(name, most, length, longest_margin)
    local margin = math.max(25, math.min(length / 200, longest_margin))
    append(limits.windows, {name = name, field = QUOTA_FIELDS[name .. '_log'], most = most, length = length, margin = margin})
    limits.good_for = math.min(limits.good_for, LATE_SHARE * margin)
    return (length + margin) / most
  end
  if limits.calls > 0 then limits.spacing = add_window('rate', limits.calls, limits.window, math.huge) end
  -- `pace` is the time that a cost of one takes in the long run.
  local cap_pace = limits.cap > 0 and add_window('cap', limits.cap, limits.cap_window, LONGEST_CAP_MARGIN) or 0
  limits.pace = math.max(limits.spacing, cap_pace)
  return limits
end

local shared_limits = {}

-- Opens a bucket. `declared` has the limits in the caller's code; without it, those that a fleet has declared count.
function limiter.open(id, declared)
  local known = declared or 'stored'
  local bucket = buckets[id]
  if bucket and bucket.known == known then return bucket end
  local name, key = string.match(id, '^([^\t]*)\t(.*)$')
  name = name or id
  local quota = limiter.open_quota(name)
  declared = declared or quota.fields
  local of_key = key and rawget(quota.fields, 'has_key_overrides')
    and decode_table(redis.call('HGET', root.key_overrides .. name, key))
  shared_limits[declared] = shared_limits[declared] or limits_in_force(quota, declared)
  bucket = bucket or {id = id, name = name, key = key, quota = quota, state = key and read_hash(root.quota .. id) or quota.fields}
  bucket.known, bucket.has_override, bucket.logs = known, of_key and true, nil
  bucket.limits = of_key and limits_in_force(quota, declared, of_key) or shared_limits[declared]
  buckets[id] = bucket
  return bucket
end

-- Returns the limits that `take` was last used with, if it has been.
function limiter.limits_of_takes(name)
  local quota = limiter.open_quota(name)
  quota.taken = quota.taken or decode_table(quota.fields.taken)
  return quota.taken
end

function limiter.number(bucket, field)
  local value = bucket.state[QUOTA_FIELDS[field]]
  return value and tonumber(value) or 0
end

-- The change is stored by `limiter.save`.
function limiter.set(bucket, field, value)
  bucket.changes = bucket.changes or {}
  bucket.state[QUOTA_FIELDS[field]], bucket.changes[QUOTA_FIELDS[field]] = value, value
end

local stored_number, set = limiter.number, limiter.set

function limiter.expire(redis_key, at)
  redis.call('PEXPIRE', redis_key, string.format('%d', math.max(at - now + 1, clock.shortest_expiry)))
end

function limiter.logs(bucket)
  if bucket.logs then return bucket.logs end
  bucket.logs = {}
  for i, limit in ipairs(bucket.limits.windows) do
    bucket.logs[i] = usage_log.load(bucket.state[limit.field], limit)
    if bucket.logs[i].is_redated then redis.call('HSET', root.quota .. bucket.id, limit.field, usage_log.dump(bucket.logs[i])) end
  end
  return bucket.logs
end

function limiter.save(bucket)
  if not bucket.changes then return end
  local fields, needed_until = {}, 0
  for _, log in ipairs(bucket.has_new_usage and bucket.logs or {}) do
    bucket.state[log.limit.field] = usage_log.dump(log)
    append(fields, log.limit.field, bucket.state[log.limit.field])
  end
  for field, value in pairs(bucket.changes) do append(fields, field, value) end
  bucket.changes, bucket.has_new_usage = nil, nil
  if not fields[1] then return end
  local redis_key = root.quota .. bucket.id
  redis.call('HSET', redis_key, unpack(fields))
  if not bucket.key then return end
  for _, log in ipairs(limiter.logs(bucket)) do needed_until = math.max(needed_until, (log.last_at or 0) + log.limit.length) end
  limiter.expire(redis_key, math.max(needed_until, stored_number(bucket, 'hold_until'), stored_number(bucket, 'crowded_until')))
end

function limiter.save_all()
  for _, bucket in pairs(buckets) do limiter.save(bucket) end
end

-- Waitlists plan by the limits and holds, so they must learn when one is lifted.
function limiter.note_change(id)
  redis.call('ZADD', root.changed_limits, limiter.last_change() + 1, id)
  redis.call('ZREMRANGEBYRANK', root.changed_limits, 0, -MOST_CHANGES - 1)
end

function limiter.last_change() return tonumber(redis.call('ZRANGE', root.changed_limits, -1, -1, 'WITHSCORES')[2] or 0) end

-- Returns the buckets that have changed since the change `seen`, or nil if that may be any.
function limiter.changed_since(seen)
  local ids = redis.call('ZRANGEBYSCORE', root.changed_limits, '(' .. seen, '+inf')
  for _, id in ipairs(ids) do
    if not string.find(id, '\t') then return nil end
  end
  return #ids < MOST_CHANGES and ids or nil
end

-- A hold on a quota also holds each of its keys.
function limiter.hold_ends(bucket)
  local own, of_quota = bucket.state.hold_until, rawget(bucket.quota.fields, 'hold_until')
  return (own or of_quota) and math.max(own or 0, of_quota or 0) or 0
end

function limiter.hold(bucket, ends) set(bucket, 'hold_until', math.max(stored_number(bucket, 'hold_until'), ends)) end

function limiter.end_hold(bucket)
  if stored_number(bucket, 'hold_until') > now then limiter.note_change(bucket.id) end
  if bucket.state.hold_until then set(bucket, 'hold_until', 0) end
  limiter.save(bucket)
end

function limiter.next_start(bucket)
  local spacing = bucket.limits.spacing
  if spacing == 0 then return 0 end
  local next_start = stored_number(bucket, 'next')
  if next_start <= now + BOOKED_AHEAD then return next_start end
  local gap = spacing * math.max(1, stored_number(bucket, 'last_cost'))
  -- A time further off than this was worked out under a lower limit, or on a wrong clock.
  if next_start > now + BOOKED_AHEAD + gap then
    set(bucket, 'next', now + gap)
    limiter.save(bucket)
  end
  return stored_number(bucket, 'next')
end

-- Returns when `cost` can be taken, after takes that cost `ahead` in all, and the limit that decides it. The time
--   may be a little in the past, so that a caller who comes late loses none of the rate.
function limiter.earliest(bucket, cost, ahead)
  local limits, hold_ends = bucket.limits, limiter.hold_ends(bucket)
  local at, reason = now, 'rate'
  if limits.spacing > 0 then at = math.max(limiter.next_start(bucket), now - math.min(limits.good_for / 2, LONGEST_CATCH_UP)) end
  if hold_ends > at then at, reason = hold_ends, 'hold' end
  at = at + ahead * limits.spacing
  for _, log in ipairs(limiter.logs(bucket)) do
    local room_at = usage_log.room_at(log, ahead + cost)
    if room_at > at then at, reason = room_at, log.limit.name end
  end
  return at, reason
end

-- Takes `cost` for a call that is due `at`, and will have started by `latest`.
function limiter.spend(bucket, cost, at, latest)
  local spacing = bucket.limits.spacing
  bucket.changes, bucket.has_new_usage = bucket.changes or {}, true
  if spacing > 0 then
    set(bucket, 'next', at + cost * spacing)
    if cost > 1 or bucket.state.last_cost then set(bucket, 'last_cost', cost) end
  end
  for _, log in ipairs(limiter.logs(bucket)) do
    local store = usage_log.is_short(log) and usage_log.insert or usage_log.add
    store(log, latest + (1 - LATE_SHARE) * log.limit.margin, cost)
  end
end

-- Undoes a `spend` whose call was not made. Its time under a rate comes back only if no take has followed it.
function limiter.give_back(bucket, cost, at, latest)
  local spacing = bucket.limits.spacing
  bucket.changes, bucket.has_new_usage = bucket.changes or {}, true
  if spacing > 0 and math.abs(stored_number(bucket, 'next') - at - cost * spacing) < 0.01 then set(bucket, 'next', at) end
  for _, log in ipairs(limiter.logs(bucket)) do usage_log.remove(log, latest + (1 - LATE_SHARE) * log.limit.margin, cost) end
end

-- Returns false in a hold, and once the room that a `spend` will leave behind may have been given to another.
function limiter.may_postpone(bucket, latest)
  if limiter.hold_ends(bucket) > now then return false end
  for _, log in ipairs(limiter.logs(bucket)) do
    if math.max(now, log.last_at or 0) >= latest + log.limit.length then return false end
  end
  return true
end

-- Changes the instant by which the call of a `spend` will have started.
function limiter.redate(bucket, cost, latest, new_latest)
  bucket.changes, bucket.has_new_usage = bucket.changes or {}, true
  for _, log in ipairs(limiter.logs(bucket)) do
    local for_network = (1 - LATE_SHARE) * log.limit.margin
    usage_log.remove(log, latest + for_network, cost)
    usage_log.insert(log, new_latest + for_network, cost)
  end
end

-- Returns the places in flight, in all and by holder. Without `is_reading`, it forgets those of dead processes.
function limiter.places(bucket, is_reading)
  if bucket.holders then return bucket.in_flight, bucket.holders end
  local total, holders, expired = 0, {}, {}
  for holder, value in pairs(read_hash(root.in_flight .. bucket.id)) do
    local count, deadline = string.match(value, '^(%d+),(%d+)$')
    deadline = tonumber(deadline or 0)
    -- The caller's lease may be shorter than the holder's, so only a wrong clock makes a deadline too late.
    if deadline > now and deadline < new_deadline + MAX_STEPS_BACK * args.tick + 600000 then
      total, holders[holder] = total + count, tonumber(count)
    else
      append(expired, holder)
    end
  end
  if not is_reading then call_in_chunks('HDEL', root.in_flight .. bucket.id, expired) end
  bucket.in_flight, bucket.holders = total, holders
  return total, holders
end

-- Sets a holder's count for the rest of this script. `limiter.lease_places` stores it.
function limiter.set_places(bucket, holder, count)
  local total, holders = limiter.places(bucket)
  bucket.in_flight, holders[holder] = total - (holders[holder] or 0) + count, count
end

function limiter.lease_places(bucket, holder)
  local redis_key, count = root.in_flight .. bucket.id, bucket.holders[holder]
  if count == 0 then return redis.call('HDEL', redis_key, holder) end
  redis.call('HSET', redis_key, holder, string.format('%.0f,%.0f', count, new_deadline))
  if bucket.key and redis.call('PTTL', redis_key) < args.lease then limiter.expire(redis_key, new_deadline) end
end

-- Returns how many places are free, which is without end if the bucket has no such limit.
function limiter.free_places(bucket)
  local most = bucket.limits.in_flight
  return most > 0 and most - limiter.places(bucket) or math.huge
end
