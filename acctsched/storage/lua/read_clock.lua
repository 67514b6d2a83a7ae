-- Returns {now, last_tick, lost_at}.
-- include: storage/store

local last_tick, lost_at = unpack(redis.call('HMGET', meta, META.last_tick, META.lost_at))
return by_name({now = now, last_tick = tonumber(last_tick or ''), lost_at = tonumber(lost_at or '')})
