-- A fleet's part of a tick: takes back work from dead workers and plans wake-ups.
-- args: fleet, declared (by the caller's own code)
-- Returns wake-ups, or nil if no live worker has the handler.
-- include: wakeups

-- Turns planned while the clock was far ahead.
local too_far = step + slot_count + MAX_STEPS_BACK + 1
for _, slot in ipairs(redis.call('ZRANGEBYSCORE', space .. 'turns', too_far, '+inf', 'LIMIT', 0, 1000)) do
  redis.call('ZADD', space .. 'turns', next_turn(tonumber(slot)), slot)
end

recover_expired_batches()
local silence = fleet.announced and now - number('announced') or math.huge
if not args.declared and silence > SILENT_STEPS * args.tick then return false end
return plan_wakeups(true)
