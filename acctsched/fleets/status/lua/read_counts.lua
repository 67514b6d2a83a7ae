-- args: fleet, ages (whether to read them too)
-- Answers with the fields of store/survey.py's Counts, and then the ages or nil.
-- include: fleets/survey
-- include: fleets/admission
-- include: fleets/ages

local overdue = redis.call('ZCOUNT', space .. 'turns', '-inf', step - 1)
for _, slot in ipairs(redis.call('ZRANGEBYSCORE', space .. 'sweeps', '-inf', step - 1)) do
  if tonumber(redis.call('ZSCORE', space .. 'turns', slot) or step) >= step then
    overdue = overdue + 1
  end
end
local function flag(value) return value and 1 or 0 end
return answer(oldest_unfinished_turn(), overdue, redis.call('ZCARD', space .. 'failing'),
  redis.call('HLEN', space .. 'parked'), redis.call('ZCARD', space .. 'leases'), redis.call('SCARD', space .. 'stuck'),
  provider.number('hold_until'), flag(quota and (is_short() or quota.number('starved') == 1)),
  flag(is_paused()), flag(needs_copy()), args.ages and read_ages())
