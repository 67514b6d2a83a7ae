-- Makes failing accounts due now, a portion at a time.
-- args: fleet, space, keys
-- Returns {how many, wake-ups}. Those that are parked or put off are left alone.
-- include: fleets/wakeups

if is_leased('copier') then return redis.error_reply('ACCTSCHED copying') end
local count = 0
for i, record in ipairs(get_many(space .. 'records', args.keys)) do
  local key = args.keys[i]
  if record and redis.call('ZSCORE', space .. 'failing', key)
    and redis.call('HEXISTS', space .. 'parked', key) == 0 and not_before_of(record) <= now then
    redis.call('ZADD', space .. 'retry', now, key)
    count = count + 1
  end
end
return {count, plan_wakeups(true)}
