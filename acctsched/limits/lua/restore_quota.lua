-- Stores what a backup has of a quota. Limits that code has declared since then stay.
-- args: quota, replace (whether live overrides give way), and any of limits (a fleet's), taken (those of `take`, as
--   JSON), overrides and keys ({key: its overrides})
-- include: limits/limiter

local quota = limiter.open_quota(args.quota)
record_format()
limiter.note_change(args.quota)

for field, value in pairs(not quota.fields.calls and args.limits or {}) do quota.set(field, value) end
if args.taken and not quota.fields.taken then
  quota.set('taken', args.taken)
  redis.call('ZADD', root.taken_quotas, now, args.quota)
end
local is_overridden = quota.fields.set_calls or quota.fields.set_cap or quota.fields.set_in_flight
if next(args.overrides or {}) and (args.replace or not is_overridden) then limiter.override(quota, args.overrides, true) end
local has_cap = quota.number('cap') > 0 or quota.fields.set_cap
for key, limits in pairs(args.keys or {}) do
  redis.call(args.replace and 'HSET' or 'HSETNX', root.key_overrides .. args.quota, key, cjson.encode(limits))
  has_cap = has_cap or limits.cap
end
if next(args.keys or {}) then quota.set('has_key_overrides', 1) end
if has_cap then use_latest_format() end
