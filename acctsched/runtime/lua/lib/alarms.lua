-- An alarm is an extra tick, sent with a countdown for what falls due between two of beat's.
-- include: storage/store

local alarms = root .. 'alarms'

-- Returns {instant, milliseconds to wait}, or false if an alarm is already coming by then, whose
-- tick will book this one. With `exactly`, only one for the same instant counts.
local function book_alarm(at, exactly)
  at = math.max(at, now)
  if redis.call('ZCOUNT', alarms, exactly and at or '-inf', at) > 0 then return false end
  redis.call('ZADD', alarms, at, at)
  return {at, at - now}
end

-- What is due on a step's first instant, or after the next tick, is left to beat.
local function alarm_for(due)
  if due <= now or (due <= now + args.tick and due % args.tick ~= 0) then return book_alarm(due) end
  return false
end
