-- Lets a tick book an alarm for the end of a lease whose holder seems to be gone. Its work would otherwise wait
-- for the next step as well.
-- include: storage/store
-- exports: end_of_silent_lease

-- Returns the earliest deadline in this sorted set, if its holder has missed two renewals. A holder renews each
-- tenth of a lease, so it has missed two once a quarter has passed.
local function end_of_silent_lease(deadlines)
  local first = redis.call('ZRANGEBYSCORE', deadlines, '(' .. now, math.floor(now + 0.75 * args.lease), 'WITHSCORES', 'LIMIT', 0, 1)
  return first[2] and tonumber(first[2])
end
