-- Returns {now, time of the last tick}.
-- include: store
return {now, redis.call('HGET', meta, 'last_tick')}
