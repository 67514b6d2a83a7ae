-- Makes an account due now. Requests merge until a worker claims it.
-- args: fleet, namespace, key, force (to lift its own RetryAfter)
-- Returns {can_run, wakeups}, or nil if the account is not a member. `can_run` is an instant, or nil while
--   the account is parked or its fleet is paused with no end.
-- include: fleets/wakeups
-- include: fleets/directory

local key = locate(args.key)
local record = read_record(key)
if not record then return false end
local not_before = not_before_of(record)
if args.force and not_before > now then
  refuse_during_copy()
  -- A wait that a move has set must stay, or the account could overlap its call in the old fleet.
  not_before = math.min(not_before, number('moved_calls_end'))
  redis.call('HSET', ns.records, key, with_not_before(record, not_before))
end
redis.call('ZADD', ns.requested, 'NX', now, key)
local is_parked = redis.call('HEXISTS', ns.parked, key) == 1
if not is_parked then redis.call('ZADD', ns.open_requests, 'NX', now, key) end
local is_stopped = is_parked or (is_paused() and not fleet.paused_until)
local can_run = math.max(now, not_before, hold_ends(), number('paused_until'))
return by_name({can_run = not is_stopped and can_run, wakeups = plan_wakeups(true)})
