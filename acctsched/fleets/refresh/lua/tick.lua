-- A fleet's part of a tick: takes back work from dead workers, takes a reading and plans wake-ups.
-- args: fleet, declared (by the caller's own code)
-- Returns wake-ups, or nil if no live worker has the handler.
-- include: fleets/wakeups
-- include: fleets/ages

local RECENT_STEPS, DAY_POINTS, DAY_SPACING = 120, 289, 300000

-- Keeps a reading for each recent step, and one for every five minutes of the last day.
local function take_reading()
  local last = fleet.read_at and number('read_at')
  if last and math.floor(last / args.tick) == step then return end
  set_field('read_at', now)
  local stale, judged = count_stale(select(2, slot_ages()))
  local reading = table.concat({now, number('refreshed'), number('failed'), lag(),
    redis.call('ZCARD', ns.failing), stale, judged}, ',')
  local function keep(list, length)
    redis.call('RPUSH', list .. args.fleet, reading)
    redis.call('LTRIM', list .. args.fleet, -length, -1)
  end
  keep(root.recent, RECENT_STEPS)
  if not last or math.floor(last / DAY_SPACING) ~= math.floor(now / DAY_SPACING) then keep(root.day, DAY_POINTS) end
end

-- Turns that were planned while the clock was far ahead are planned again.
local too_far = step + slot_count + MAX_STEPS_BACK + 1
for _, slot in ipairs(redis.call('ZRANGEBYSCORE', ns.turns, too_far, '+inf', 'LIMIT', 0, 1000)) do
  redis.call('ZADD', ns.turns, next_turn(tonumber(slot)), slot)
end
call_in_chunks('ZREM', ns.slow,
  redis.call('ZRANGEBYSCORE', ns.slow, too_far * args.tick, '+inf', 'LIMIT', 0, 1000))

recover_expired_batches()
if not is_leased('copier') then drop_copy() end
take_reading()
local silence = fleet.announced and now - number('announced') or math.huge
if not args.declared and silence > SILENT_STEPS * args.tick then return false end
return plan_wakeups(true)
