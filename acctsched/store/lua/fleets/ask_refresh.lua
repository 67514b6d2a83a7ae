-- Makes an account due now. Requests merge until a worker claims it.
-- args: fleet, space, key, force (to lift its own RetryAfter)
-- Returns {when it can run or nil if it is parked, wake-ups}, or nil if the account is not a member.
-- include: wakeups

local record = read_record(args.key)
if not record then return false end
local can_run = math.max(now, not_before_of(record))
if args.force and can_run > now then
  if is_leased('copier') then return redis.error_reply('ACCTSCHED copying') end
  redis.call('HSET', space .. 'records', args.key, with_not_before(record, 0))
  can_run = now
end
redis.call('ZADD', space .. 'asked', 'NX', now, args.key)
return {redis.call('HEXISTS', space .. 'parked', args.key) == 0 and can_run, plan_wakeups(true)}
