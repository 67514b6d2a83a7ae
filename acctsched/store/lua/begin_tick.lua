-- Notes that a tick ran.
-- args: alarm (the instant that this tick was sent for, if it is an alarm)
-- Returns {now, names of the fleets}.
-- include: store

stamp_store()
redis.call('HSET', meta, 'last_tick', now)
if args.alarm and args.alarm == tonumber(redis.call('HGET', meta, 'alarm') or '') then
  redis.call('HDEL', meta, 'alarm')
end
return {now, redis.call('SMEMBERS', root .. 'fleets')}
