-- Makes an account due now. Requests merge until a worker claims it.
-- args: fleet, space, key, force (to lift its own RetryAfter)
-- Returns {when it can run, wake-ups}, or nil if the account is not a member. There is no such time
--   while it is parked, or its fleet is paused with no end.
-- include: fleets/wakeups

local record = read_record(args.key)
if not record then return false end
local not_before = not_before_of(record)
if args.force and not_before > now then
  if is_leased('copier') then return redis.error_reply('ACCTSCHED copying') end
  -- A wait that a move has set must stay, or the account could overlap its call in the old fleet.
  not_before = math.min(not_before, number('moved_calls_end'))
  redis.call('HSET', space .. 'records', args.key, with_not_before(record, not_before))
end
redis.call('ZADD', space .. 'asked', 'NX', now, args.key)
local is_stopped = redis.call('HEXISTS', space .. 'parked', args.key) == 1 or (is_paused() and not fleet.paused_until)
local can_run = math.max(now, not_before, provider.number('hold_until'), number('paused_until'))
return {not is_stopped and can_run, plan_wakeups(true)}
