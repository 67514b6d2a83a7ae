-- args: fleet
-- Returns {now, oldest unfinished turn, overdue slots, failing, parked, running batches, stuck calls,
--   until when RetryAfter holds it, 1 if its quota is used up}.
-- include: quota

local overdue = redis.call('ZCOUNT', space .. 'turns', '-inf', step - 1)
for _, slot in ipairs(redis.call('ZRANGEBYSCORE', space .. 'sweeps', '-inf', step - 1)) do
  if tonumber(redis.call('ZSCORE', space .. 'turns', slot) or step) >= step then
    overdue = overdue + 1
  end
end
return {now, oldest_unfinished_turn(), overdue, redis.call('ZCARD', space .. 'failing'), redis.call('HLEN', space .. 'parked'),
  redis.call('ZCARD', space .. 'leases'), redis.call('SCARD', space .. 'stuck'), provider.number('hold_until'),
  quota and (is_short() or quota.number('starved') == 1) and 1 or 0}
