-- Notes that a tick ran.
-- args: alarm (the instant that this tick was sent for, if it is an alarm)
-- Returns {now, names of the fleets}.
-- include: store

stamp_store()
redis.call('HSET', meta, 'last_tick', now)
local booked = tonumber(redis.call('HGET', meta, 'alarm') or '')
if booked and (booked <= now or booked == args.alarm) then redis.call('HDEL', meta, 'alarm') end
if args.alarm == tonumber(redis.call('HGET', meta, 'step_alarm') or -1) then
  redis.call('HDEL', meta, 'step_alarm')
end
return {now, redis.call('SMEMBERS', root .. 'fleets')}
