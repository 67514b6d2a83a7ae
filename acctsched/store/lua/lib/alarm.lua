-- An alarm is an extra tick, sent with a countdown for what falls due between two of beat's.
-- include: store

-- Returns {instant, milliseconds to wait}, or false if an alarm is already coming by then.
local function book_alarm(at)
  at = math.max(at, now)
  local booked = tonumber(redis.call('HGET', meta, 'alarm') or '')
  -- One that is a second late may be lost, and no longer speaks for others.
  if booked and booked <= at and booked > now - 1000 then return false end
  redis.call('HSET', meta, 'alarm', at)
  return {at, at - now}
end
