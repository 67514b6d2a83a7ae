-- Makes failing accounts due now. Those that are parked or put off are left alone.
-- args: fleet, namespace, keys, dry_run
-- Returns {count, wakeups}. A dry run only counts.
-- include: fleets/wakeups

local due = {}
for i, record in ipairs(get_many(ns.records, args.keys)) do
  local key = args.keys[i]
  if record and redis.call('ZSCORE', ns.failing, key)
    and redis.call('HEXISTS', ns.parked, key) == 0 and not_before_of(record) <= now then
    append(due, now, key)
  end
end
if args.dry_run then return by_name({count = #due / 2}) end
refuse_during_copy()
call_in_chunks('ZADD', ns.retry, due)
return by_name({count = #due / 2, wakeups = plan_wakeups(true)})
