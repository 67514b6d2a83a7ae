-- Returns {now, time of the last tick, when a loss of data was found}.
-- include: storage/store
return {now, redis.call('HGET', meta, 'last_tick'), redis.call('HGET', meta, 'lost_at')}
