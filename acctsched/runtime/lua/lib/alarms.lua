-- An alarm is an extra tick, sent with a countdown, for work that falls due between two of beat's ticks.
-- include: storage/store
-- exports: book_alarm, alarm_for

-- Returns the alarm for the caller to send, as {at, wait}. Returns false if an alarm is coming by then
--   already, since its tick will book this one. With `exactly`, only an alarm for the same instant counts.
local function book_alarm(at, exactly)
  at = math.max(at, now)
  if redis.call('ZCOUNT', root.alarms, exactly and at or '-inf', at) > 0 then return false end
  redis.call('ZADD', root.alarms, at, at)
  return by_name({at = at, wait = at - now})
end

-- Beat's next tick covers work that is due on a step's first instant or later, so that needs no alarm.
local function alarm_for(due)
  if due <= now or (due <= now + args.tick and due % args.tick ~= 0) then return book_alarm(due) end
  return false
end
