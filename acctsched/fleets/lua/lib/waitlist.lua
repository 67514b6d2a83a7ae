-- An account that `take` has put off is on its fleet's waitlist for that bucket, and is called again only when
-- the bucket can serve it. ns.waitlist has "bucket\1since\1key" in order of that text, so whoever has waited
-- longest is first. ns.waitlisted has each account's entry, "bucket\1since\1cost\1group", where `group` accounts
-- share one take. ns.waitlist_checks has when to look at each bucket next.
-- include: fleets/fleet
-- exports: waitlist

local waitlist = {}

-- Returns an entry's bucket, cost and group.
function waitlist.parse(entry)
  local bucket, cost, group = string.match(entry, '^(.-)\1%d+\1(.-)\1(.*)$')
  return bucket, tonumber(cost), tonumber(group)
end

local function member_of(key, entry) return string.match(entry, '^.-\1%d+\1') .. key end

-- `need` is "bucket\1cost\1group".
function waitlist.entry(need, since)
  local bucket, rest = string.match(need, '^(.-)(\1.*)$')
  return bucket .. string.format('\1%015.0f', math.max(0, since)) .. rest
end

-- Returns the entries of these accounts, each false if it is not on the waitlist.
function waitlist.read(keys) return read_if_any(get_many, ns.waitlisted, keys) end

-- Takes these accounts off the waitlist, and returns their entries.
function waitlist.remove(keys)
  local entries, members = waitlist.read(keys), {}
  for i, entry in ipairs(entries) do
    if entry then append(members, member_of(keys[i], entry)) end
  end
  if not members[1] then return entries end
  call_in_chunks('ZREM', ns.waitlist, members)
  call_in_chunks('HDEL', ns.waitlisted, keys)
  if redis.call('EXISTS', ns.waitlisted) == 0 then
    redis.call('UNLINK', ns.waitlist_checks)
    redis.call('SREM', root.waitlists, namespace)
  end
  return entries
end

function waitlist.add(keys, entries)
  if not keys[1] then return end
  use_latest_format()
  waitlist.remove(keys)
  local members, fields, is_known = {}, {}, {}
  for i, key in ipairs(keys) do
    append(members, 0, member_of(key, entries[i]))
    append(fields, key, entries[i])
    local bucket = string.match(entries[i], '^[^\1]*')
    if not is_known[bucket] then redis.call('ZADD', ns.waitlist_checks, 'NX', now, bucket) end
    is_known[bucket] = true
  end
  call_in_chunks('ZADD', ns.waitlist, members)
  call_in_chunks('HSET', ns.waitlisted, fields)
  redis.call('SADD', root.waitlists, namespace)
end

local function bounds(bucket) return '[' .. bucket .. '\1', '(' .. bucket .. '\2' end

function waitlist.count(bucket) return redis.call('ZLEXCOUNT', ns.waitlist, bounds(bucket)) end

function waitlist.first_keys(bucket, offset, count)
  local from, to = bounds(bucket)
  local keys = redis.call('ZRANGEBYLEX', ns.waitlist, from, to, 'LIMIT', offset, count)
  for i, member in ipairs(keys) do keys[i] = string.match(member, '^.-\1%d+\1(.*)$') end
  return keys
end

-- Returns how many accounts are ahead of this one in waiting for its bucket.
function waitlist.ahead_of(key, entry)
  return redis.call('ZLEXCOUNT', ns.waitlist, (bounds(waitlist.parse(entry))), '(' .. member_of(key, entry))
end
