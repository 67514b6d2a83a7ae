-- args: bucket, of_fleet (whether a fleet names the quota, so that its declared limits count; nil to find out)
-- Returns JSON: the fields of StoredBucket in stored.py. Without a key, it has its most crowded keys in `crowded`.
-- include: limits/waiters
-- schema: FLEET_FIELDS
-- schema: NAMESPACE_KEYS

local MOST_LISTED, SAMPLES = 10, 20
-- Keys are ranked on this many of the longest waitlists, and those that are listed are counted on this many.
local RANKED_ON, COUNTED_ON = 3, 30

local name = string.match(args.bucket, '^[^\t]*')
local quota, of_takes = limiter.open_quota(name), limiter.limits_of_takes(name)

-- The fleets are searched only if the answer changes a limit, which takes two different definitions of one name.
local function fleets_limits_count()
  if not (of_takes and quota.fields.calls) then return not of_takes end
  if args.of_fleet ~= nil then return args.of_fleet end
  local differs = false
  for _, field in ipairs(limiter.LIMIT_FIELDS) do differs = differs or quota.number(field) ~= tonumber(of_takes[field] or 0) end
  if not differs then return true end
  for _, fleet in ipairs(redis.call('SMEMBERS', root.fleets)) do
    for bucket in string.gmatch(redis.call('HGET', root.fleet .. fleet, FLEET_FIELDS.quota) or '', '[^\n]+') do
      if string.match(bucket, '^[^\t]*') == name then return true end
    end
  end
  return false
end

local of_fleet = fleets_limits_count()
local declared = not of_fleet and of_takes or nil

local function count_between(waitlist, from, to) return redis.call('ZLEXCOUNT', waitlist, '[' .. from, '(' .. to) end

local function count_waiters(id) return redis.call('ZCOUNT', root.waiters_due .. id, now - 1000, '+inf') end

-- Returns how many accounts wait for the bucket and for its keys, and the waitlists that have the latter, longest first.
local function read_waitlists()
  local own, for_keys, waitlists, id = 0, 0, {}, args.bucket
  for _, namespace in ipairs(redis.call('SMEMBERS', root.waitlists)) do
    local waitlist = namespace .. NAMESPACE_KEYS.waitlist
    local all = count_between(waitlist, id .. '\1', id .. '\n')
    local of_keys = all > 0 and id == name and count_between(waitlist, id .. '\t', id .. '\n') or 0
    own, for_keys = own + all - of_keys, for_keys + of_keys
    if of_keys > 0 then append(waitlists, {redis_key = waitlist, count = of_keys}) end
  end
  table.sort(waitlists, function(a, b) return a.count > b.count end)
  return own, for_keys, waitlists
end

local function read(id, waiting)
  local bucket = limiter.open(id, declared)
  local limits, used, cap_pace = bucket.limits, {}, 0
  for _, log in ipairs(limiter.logs(bucket)) do
    used[log.limit.name] = log.total
    if log.limit.name == 'cap' then cap_pace = (log.limit.length + log.limit.margin) / log.limit.most end
  end
  local free_at, limit = limiter.earliest(bucket, 1, 0)
  local running = limiter.places(bucket, true)
  if limiter.hold_ends(bucket) > now then
    limit = 'hold'
  elseif limiter.free_places(bucket) <= 0 and free_at <= now + limits.spacing then
    limit = 'in_flight'
  elseif free_at <= now then
    limit = waiting > 0 and (limits.spacing > 0 and 'rate' or limits.cap > 0 and 'cap' or 'in_flight') or nil
  end
  return {id = id, now = now, calls = limits.calls, window = limits.window, cap = limits.cap, cap_window = limits.cap_window,
    in_flight = limits.in_flight, spacing = limits.spacing, cap_pace = cap_pace, running = running,
    -- The log also has the margin, and takes that are about to start.
    rate_used = used.rate and math.min(used.rate, limits.calls),
    cap_used = used.cap, waiting = waiting, limited_by = limit, free_at = math.ceil(free_at),
    hold_ends = limiter.hold_ends(bucket), has_override = bucket.has_override}
end

local function count_waiting(id, waitlists, most)
  local count = count_waiters(id)
  for i = 1, math.min(#waitlists, most) do count = count + count_between(waitlists[i].redis_key, id .. '\1', id .. '\2') end
  return count
end

local function most_crowded(waitlists)
  local keys, is_known = {}, {}
  local function consider(id)
    if is_known[id] then return end
    is_known[id] = true
    append(keys, {id = id, rank = #keys, waiting = count_waiting(id, waitlists, RANKED_ON)})
  end
  for _, key in ipairs(redis.call('ZREVRANGEBYSCORE', root.crowded .. name, '+inf', '(' .. now)) do consider(name .. '\t' .. key) end
  -- That set forgets a key whose fleet is paused or has no worker, so evenly spaced accounts name their keys too.
  for i = 1, math.min(#waitlists, RANKED_ON) do
    local redis_key, count = waitlists[i].redis_key, waitlists[i].count
    local first = redis.call('ZLEXCOUNT', redis_key, '-', '(' .. name .. '\t')
    for rank = first, first + count - 1, math.ceil(count / SAMPLES) do
      consider(string.match(redis.call('ZRANGE', redis_key, rank, rank)[1], '^[^\1]*'))
    end
  end
  local function is_more_crowded(a, b) return a.waiting > b.waiting or a.waiting == b.waiting and a.rank < b.rank end
  table.sort(keys, is_more_crowded)
  local listed = {}
  for i = 1, math.min(#keys, MOST_LISTED) do
    listed[i] = keys[i]
    if waitlists[RANKED_ON + 1] then keys[i].waiting = count_waiting(keys[i].id, waitlists, COUNTED_ON) end
  end
  table.sort(listed, is_more_crowded)
  for i, key in ipairs(listed) do listed[i] = read(key.id, key.waiting) end
  return listed[1] and listed
end

local waitlisted, for_keys, waitlists = read_waitlists()
local found = read(args.bucket, waitlisted + count_waiters(args.bucket))
found.of_fleet, found.fields = of_fleet, {taken = quota.fields.taken}
for _, field in ipairs(limiter.LIMIT_FIELDS) do
  found.fields[field], found.fields['set_' .. field] = quota.fields[field], quota.fields['set_' .. field]
end
if name == args.bucket then
  found.crowded, found.waiting_for_keys = most_crowded(waitlists), for_keys
  found.key_overrides = quota.fields.has_key_overrides and redis.call('HLEN', root.key_overrides .. name)
end
return cjson.encode(found)
