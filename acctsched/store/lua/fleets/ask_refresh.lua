-- Makes an account due now. Requests merge until a worker claims it.
-- args: fleet, space, key
-- Returns wake-ups, or nil if the account is not a member.
-- include: wakeups

if not read_record(args.key) then return false end
redis.call('ZADD', space .. 'asked', 'NX', now, args.key)
return plan_wakeups(true)
