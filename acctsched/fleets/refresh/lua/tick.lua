-- A fleet's part of a tick: takes back work from dead workers, takes a reading and plans wake-ups.
-- args: fleet, declared (by the caller's own code)
-- Returns wake-ups, or nil if no live worker has the handler.
-- include: fleets/wakeups
-- include: fleets/ages

local RECENT_STEPS, DAY_POINTS, DAY_SPACING = 120, 289, 300000

-- A reading each step for the last while, and one each five minutes for a day.
local function take_reading()
  local last = fleet.read_at and number('read_at')
  if last and math.floor(last / args.tick) == step then return end
  set_field('read_at', now)
  local stale, judged = count_stale(select(2, slot_ages()))
  local reading = table.concat({now, number('refreshed'), number('failed'),
    math.max(0, now - (oldest_unfinished_turn() + 1) * args.tick), redis.call('ZCARD', space .. 'failing'), stale, judged}, ',')
  local function keep(list, length)
    redis.call('RPUSH', root .. list .. args.fleet, reading)
    redis.call('LTRIM', root .. list .. args.fleet, -length, -1)
  end
  keep('recent:', RECENT_STEPS)
  if not last or math.floor(last / DAY_SPACING) ~= math.floor(now / DAY_SPACING) then keep('day:', DAY_POINTS) end
end

-- Turns that were planned while the clock was far ahead are planned anew.
local too_far = step + slot_count + MAX_STEPS_BACK + 1
for _, slot in ipairs(redis.call('ZRANGEBYSCORE', space .. 'turns', too_far, '+inf', 'LIMIT', 0, 1000)) do
  redis.call('ZADD', space .. 'turns', next_turn(tonumber(slot)), slot)
end
call_with('ZREM', space .. 'slow',
  redis.call('ZRANGEBYSCORE', space .. 'slow', too_far * args.tick, '+inf', 'LIMIT', 0, 1000))

recover_expired_batches()
if not is_leased('copier') then drop_copy() end
take_reading()
local silence = fleet.announced and now - number('announced') or math.huge
if not args.declared and silence > SILENT_STEPS * args.tick then return false end
return plan_wakeups(true)
