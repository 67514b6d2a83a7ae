-- Books an extra tick, unless one is already coming by then.
-- args: at
-- Returns the milliseconds to wait before it, or nil if none is to be sent.
-- include: store

local booked = tonumber(redis.call('HGET', meta, 'alarm') or 0)
if booked > now and booked <= args.at then return false end
redis.call('HSET', meta, 'alarm', args.at)
return math.max(0, args.at - now)
