-- Stores crons' next turns, and drops the schedules that no account has.
-- args: fleet, namespace, schedules (the answer to the last call)
-- Returns the numbers and texts of the crons that need their next turns, or nil if no review is due.
-- include: fleets/schedules

local AT_ONCE = 200

for _, each in ipairs(args.schedules) do
  if schedules.of(each.number * SLOTS_PER_SCHEDULE).text == each.text then schedules.store(each.number, each) end
end

local due, crons = redis.call('ZRANGEBYSCORE', ns.reviews, '-inf', step, 'LIMIT', 0, AT_ONCE), {}
for _, its_number in ipairs(due) do
  local schedule = schedules.of(its_number * SLOTS_PER_SCHEDULE)
  local is_unused = its_number ~= '0' and redis.call('HEXISTS', ns.schedule_sizes, its_number) == 0
  -- A change that is waiting may be to this schedule.
  if is_unused and redis.call('EXISTS', ns.reschedules) == 0 then
    redis.call('HDEL', ns.schedules, its_number)
    redis.call('HDEL', ns.schedule_numbers, schedule.text or '')
    redis.call('ZREM', ns.reviews, its_number)
  elseif is_unused or schedule.turns then
    -- If the caller cannot work the turns out, the next tick asks again.
    redis.call('ZADD', ns.reviews, step + 1, its_number)
    if schedule.turns then append(crons, its_number, schedule.text) end
  else
    redis.call('ZREM', ns.reviews, its_number)
  end
end
return due[1] and crons or false
