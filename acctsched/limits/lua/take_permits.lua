-- Gives a process leave to start calls, and notes how many it has in flight.
-- args: fleet, holder, running (calls in flight or permitted), wanted, places (most at once),
--   within (how many milliseconds it can wait)
-- Returns {permits, microseconds until the first, between two, and for which each is good, alarm}.
--   With 0 permits it may ask again; with -1 it is not worth waiting.
-- include: limits/quota

if not quota then return {args.wanted, 0, 0, 1e9, false} end
local most = limit('in_flight')
local in_flight = root .. 'in_flight:' .. fleet.quota
local others = most > 0 and calls_in_flight(args.holder)
local patience = spacing() > 0 and 0.6 * margin() or 1e6

local count, first = args.wanted, now
if others and most - others < args.places then count = math.max(0, math.min(count, most - others - args.running)) end
if spacing() > 0 then
  first = math.max(next_start(), now - patience / 2)
  -- A twentieth of a second at a time, so that processes take turns and a hold is soon felt.
  count = math.min(count, math.floor(math.max(0, args.now and now - first or 50) / spacing()) + 1)
end
if first > now + (args.now and 0 or args.within) or provider.number('hold_until') > now then count = -1 end

if count > 0 then
  if spacing() > 0 then quota.set('next', first + count * spacing()) end
  note_use(count)
end

local alarm = false
if others then
  local before = tonumber(string.match(redis.call('HGET', in_flight, args.holder) or '0', '^%d+') or 0)
  local holding = math.min(args.running + math.max(count, 0), math.max(args.places, args.running))
  if holding > 0 then
    redis.call('HSET', in_flight, args.holder, holding .. ',' .. (now + args.lease))
  else
    redis.call('HDEL', in_flight, args.holder)
  end
  if others + math.max(before, holding) >= most then quota.set('short_until', now + 1000) end
  if others + holding < most and quota.number('starved') == 1 then
    quota.set('starved', 0)
    alarm = book_alarm(now)
  end
end
return {count, (first - now) * 1000, spacing() * 1000, patience * 1000, alarm}
