-- Notes that a tick ran.
-- args: alarm (the instant that this tick was sent for, if it is an alarm)
-- Returns {now, names of the fleets}.
-- include: runtime/alarms

stamp_store()
redis.call('HSET', meta, 'last_tick', now)
-- The tick's last script clears this, so it shows when ticks run but fail part way.
redis.call('HSETNX', meta, 'undispatched_since', now)
redis.call('ZREMRANGEBYSCORE', alarms, '-inf', now)
redis.call('ZREMRANGEBYSCORE', alarms, now + MAX_STEPS_BACK * args.tick, '+inf')
if args.alarm then redis.call('ZREMRANGEBYSCORE', alarms, args.alarm, args.alarm) end
return {now, redis.call('SMEMBERS', root .. 'fleets')}
