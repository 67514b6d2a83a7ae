-- Sets or clears an operator's limits on a quota, or on one key of it.
-- args: quota, key (optional), reset, limits (some of calls, window, cap, cap_window and in_flight), taken (the
--   limits in the caller's code as JSON, if it has them, to store unless the quota is)
-- Returns 1, or nil if there is no such quota.
-- include: limits/limiter

local quota = limiter.open_quota(args.quota)
if not (quota.fields.calls or quota.fields.taken) then
  if not args.taken then return false end
  quota.set('taken', args.taken)
  redis.call('ZADD', root.taken_quotas, now, args.quota)
end
record_format()
if args.limits.cap then use_latest_format() end

if not args.key then
  local is_changed = args.reset
  for field, value in pairs(args.limits) do is_changed = is_changed or quota.number('set_' .. field) ~= value end
  if is_changed then limiter.note_change(args.quota) end
  limiter.override(quota, args.limits, args.reset)
  return 1
end

limiter.note_change(args.quota .. '\t' .. args.key)
local overrides = root.key_overrides .. args.quota
local limits = not args.reset and decode_table(redis.call('HGET', overrides, args.key)) or {}
for field, value in pairs(args.limits) do limits[field] = value end
if next(limits) then redis.call('HSET', overrides, args.key, cjson.encode(limits)) else redis.call('HDEL', overrides, args.key) end
if redis.call('EXISTS', overrides) == 1 then quota.set('has_key_overrides', 1) else quota.delete('has_key_overrides') end
return 1
