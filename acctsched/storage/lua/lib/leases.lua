-- A lease gives one process some work until a deadline. Most are kept in a sorted set of holders by deadline.
-- include: storage/store
-- exports: new_deadline, is_live, extend_lease, take_expired

local new_deadline = now + args.lease

-- A deadline more than two leases away was set on a wrong clock, and does not count.
local function is_live(deadline) return math.abs(deadline - new_deadline) < args.lease end

local function extend_lease(deadlines, holder) redis.call('ZADD', deadlines, new_deadline, holder) end

-- Removes and returns up to `limit` holders whose lease has run out.
local function take_expired(deadlines, limit)
  -- A lease given while the clock was far ahead would otherwise outlive its holder by years.
  local too_far = new_deadline + MAX_STEPS_BACK * args.tick
  for _, holder in ipairs(redis.call('ZRANGEBYSCORE', deadlines, too_far, '+inf', 'LIMIT', 0, limit)) do
    extend_lease(deadlines, holder)
  end
  local expired = redis.call('ZRANGEBYSCORE', deadlines, '-inf', now, 'LIMIT', 0, limit)
  call_in_chunks('ZREM', deadlines, expired)
  return expired
end
