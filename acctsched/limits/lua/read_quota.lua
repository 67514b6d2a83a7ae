-- args: bucket, of_fleet (whether a fleet names the quota, so that its declared limits count)
-- Returns JSON: the fields of StoredBucket in stored.py. Without a key, it has its most crowded keys in `crowded`.
-- include: limits/waiters
-- schema: NAMESPACE_KEYS

local MOST_LISTED = 10

local name = string.match(args.bucket, '^[^\t]*')
local quota = limiter.open_quota(name)
local declared = not args.of_fleet and limiter.limits_of_takes(name) or nil
local namespaces = redis.call('SMEMBERS', root.waitlists)

local function waitlisted(from, to)
  local count = 0
  for _, namespace in ipairs(namespaces) do
    count = count + redis.call('ZLEXCOUNT', namespace .. NAMESPACE_KEYS.waitlist, '[' .. from, '(' .. to)
  end
  return count
end

local function count_waiting(id)
  return redis.call('ZCOUNT', root.waiter_deadlines .. id, '(' .. now, '+inf') + waitlisted(id .. '\1', id .. '\2')
end

local function read(id)
  local bucket = limiter.open(id, declared)
  local limits, used = bucket.limits, {}
  for _, log in ipairs(limiter.logs(bucket)) do used[log.limit.name] = log.total end
  local free_at, limit = limiter.earliest(bucket, 1, 0)
  local running, waiting = limiter.places(bucket, true), count_waiting(id)
  if limiter.free_places(bucket) <= 0 and free_at <= now + limits.spacing then
    limit = 'in_flight'
  elseif free_at <= now then
    limit = waiting > 0 and (limits.spacing > 0 and 'rate' or limits.cap > 0 and 'cap' or 'in_flight') or nil
  end
  return {id = id, now = now, calls = limits.calls, window = limits.window, cap = limits.cap, cap_window = limits.cap_window,
    in_flight = limits.in_flight, spacing = limits.spacing, pace = limits.pace, running = running, rate_used = used.rate,
    cap_used = used.cap, waiting = waiting, limited_by = limit, free_at = math.ceil(free_at),
    hold_ends = limiter.hold_ends(bucket), has_override = bucket.has_override}
end

local found = read(args.bucket)
found.fields = {}
for field, value in pairs(quota.fields) do
  if not string.find(field, ':') then found.fields[field] = tostring(value) end
end
if name == args.bucket then
  local keys = {}
  for rank, key in ipairs(redis.call('ZREVRANGEBYSCORE', root.crowded .. name, '+inf', '(' .. now)) do
    append(keys, {id = name .. '\t' .. key, rank = rank, waiting = count_waiting(name .. '\t' .. key)})
  end
  table.sort(keys, function(a, b) return a.waiting > b.waiting or a.waiting == b.waiting and a.rank < b.rank end)
  for i = 1, math.min(#keys, MOST_LISTED) do
    found.crowded = found.crowded or {}
    found.crowded[i] = read(keys[i].id)
  end
  found.waiting_for_keys = waitlisted(name .. '\t', name .. '\n')
  found.key_overrides = redis.call('HLEN', root.key_overrides .. name)
end
return cjson.encode(found)
