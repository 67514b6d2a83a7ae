-- Leases, as a sorted set of holders scored by deadline.
-- include: storage/store

local function extend_lease(deadlines, holder)
  redis.call('ZADD', deadlines, now + args.lease, holder)
end

-- Removes and returns up to `limit` holders whose lease has run out.
local function take_expired(deadlines, limit)
  -- A lease given while the clock was far ahead would otherwise outlive its holder by years.
  local too_far = now + args.lease + MAX_STEPS_BACK * args.tick
  for _, holder in ipairs(redis.call('ZRANGEBYSCORE', deadlines, too_far, '+inf', 'LIMIT', 0, limit)) do
    extend_lease(deadlines, holder)
  end
  local expired = redis.call('ZRANGEBYSCORE', deadlines, '-inf', now, 'LIMIT', 0, limit)
  call_with('ZREM', deadlines, expired)
  return expired
end
