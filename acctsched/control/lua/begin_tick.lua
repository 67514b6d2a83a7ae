-- Notes that a tick ran.
-- args: alarm (the instant that this tick was sent for, if it is an alarm)
-- Returns {now, fleets (their names), has_lost_runs (whether the lease of a job's run has ended), is_resuming
--   (whether ticks have come back within the last step, after more than SILENT_STEPS with none)}.
-- include: runtime/alarms
-- schema: JOB_KEYS

record_format()
local last_tick, resumed_at = unpack(redis.call('HMGET', meta, META.last_tick, META.resumed_at))
if last_tick and now - last_tick > SILENT_STEPS * args.tick then
  resumed_at = now
  redis.call('HSET', meta, META.resumed_at, now)
end
if args.alarm then
  -- Release 0.1.0 stored only `last_tick`. Zero stands for never.
  redis.call('HSETNX', meta, META.last_beat, last_tick or 0)
else
  redis.call('HSET', meta, META.last_beat, now)
end
redis.call('HSET', meta, META.last_tick, now)
-- jobs/dispatch clears this field at the end of the tick. If it stays, ticks are failing part way.
redis.call('HSETNX', meta, META.undispatched_since, now)
redis.call('ZREMRANGEBYSCORE', root.alarms, '-inf', now)
redis.call('ZREMRANGEBYSCORE', root.alarms, now + MAX_STEPS_BACK * args.tick, '+inf')
if args.alarm then redis.call('ZREMRANGEBYSCORE', root.alarms, args.alarm, args.alarm) end
return by_name({now = now, fleets = redis.call('SMEMBERS', root.fleets),
  is_resuming = resumed_at and math.abs(now - resumed_at) < args.tick,
  has_lost_runs = redis.call('ZCOUNT', prefix .. JOB_KEYS.leases, '-inf', now) > 0})
