-- Reads all that a status needs before it can ask about each fleet and quota.
-- args: taken_within
-- Returns {now, last_tick, last_beat, has_had_workers, lost_at, fleets, listeners (a count),
--   taken_quotas}. The last has the quotas that `take` has used within that
--   time, and those that it has used and an operator has overridden.
-- include: storage/store
-- schema: QUOTA_FIELDS

local function is_overridden(name)
  for _, value in ipairs(redis.call('HMGET', root.quota .. name, QUOTA_FIELDS.set_calls, QUOTA_FIELDS.set_cap,
    QUOTA_FIELDS.set_in_flight, QUOTA_FIELDS.has_key_overrides)) do
    if value then return true end
  end
  return false
end

local taken, used = {}, redis.call('ZRANGE', root.taken_quotas, 0, -1, 'WITHSCORES')
for i = 1, #used, 2 do
  if tonumber(used[i + 1]) >= now - args.taken_within or is_overridden(used[i]) then append(taken, used[i]) end
end
local last_tick, last_beat, has_had_workers, lost_at =
  unpack(redis.call('HMGET', meta, META.last_tick, META.last_beat, META.has_had_workers, META.lost_at))
return by_name({now = now, last_tick = tonumber(last_tick or ''), lost_at = tonumber(lost_at or ''),
  last_beat = last_beat ~= '0' and tonumber(last_beat or last_tick or ''), has_had_workers = has_had_workers,
  fleets = redis.call('SMEMBERS', root.fleets), taken_quotas = taken, listeners = redis.call('HLEN', root.listeners)})
