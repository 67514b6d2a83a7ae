-- A fleet's part of a tick: takes back work from dead workers, takes a reading and plans wake-ups.
-- args: fleet, declared (by the caller's own code), is_repeat (whether the reply to its last try may have been lost)
-- Returns {wakeups (unless no live worker has the handler), upkeep (what fleets/upkeep.py is to do first)}.
-- include: fleets/wakeups
-- include: fleets/failures
-- include: fleets/ages
-- include: fleets/readings
-- include: storage/silent_leases

-- Stores how many more turns a step has because of `next_in`, from a sample. It is below zero if there are fewer.
local function estimate_next_in_rate()
  local sample, extra = next_in.sample(100), 0
  for _, each in ipairs(sample) do
    extra = extra + 1 / math.ceil(each.interval / args.tick) - 1 / each.schedule.period
  end
  if sample[1] or fleet.next_in_rate then
    set_field('next_in_rate', extra * redis.call('HLEN', ns.next_in) / math.max(1, #sample))
  end
end

-- Keeps a reading for each recent step, and one for every five minutes of the last day.
local function take_reading()
  local last = fleet.read_at and number('read_at')
  if last and math.floor(last / args.tick) == step then return end
  set_field('read_at', now)
  estimate_next_in_rate()
  local stale, judged = count_stale(select(2, slot_ages()))
  set_field('read_stale', stale)
  set_field('read_judged', judged)
  local reading = table.concat({now, number('refreshed'), number('failed'), lag(),
    redis.call('ZCARD', ns.failing) - redis.call('ZCARD', ns.parked_failing), stale, judged}, ',')
  local function keep(list, length)
    redis.call('RPUSH', list .. args.fleet, reading)
    redis.call('LTRIM', list .. args.fleet, -length, -1)
  end
  keep(root.recent, RECENT_STEPS)
  if not last or math.floor(last / DAY_SPACING) ~= math.floor(now / DAY_SPACING) then keep(root.day, DAY_POINTS) end
end

-- Forgets the old keys of removed accounts once no call can be using them.
local function forget_departed()
  if redis.call('EXISTS', ns.leases) == 0 then return redis.call('UNLINK', ns.departed) end
  for _, token in ipairs(redis.call('HRANDFIELD', ns.departed, 500) or {}) do
    if not old_keys_in_use(token)[1] then redis.call('HDEL', ns.departed, token) end
  end
end

-- Release 0.1.0 stored no `planned_in`. Its turns are never more than a period ahead of their planning.
local function last_planning()
  local latest_turn = not fleet.planned_in and redis.call('ZRANGE', ns.turns, -1, -1, 'WITHSCORES')[2]
  return latest_turn and latest_turn - slot_count or number('planned_in')
end

local function needed_upkeep()
  local needs = {}
  if failures.record_lasting() then append(needs, 'lasting_failures') end
  if last_planning() > step + MAX_STEPS_BACK then append(needs, 'replan') end
  if not schedules.are_used() then return needs end
  if redis.call('ZCOUNT', ns.reviews, '-inf', step) > 0 then append(needs, 'review') end
  if redis.call('EXISTS', ns.reschedules) == 1 then append(needs, 'reschedule') end
  return needs
end

local upkeep = needed_upkeep()
recover_batches()
-- If no tick has run for so long, the workers have been down, and may have taken its wake-ups with them.
local has_been_idle = now - number('read_at') > SILENT_STEPS * args.tick
if has_been_idle or args.is_repeat then note_arrival(fleet_hash, number('sent')) end
if not is_leased('copier') then drop_copy() end
if schedules.are_used() then forget_departed() end
take_reading()
local silence = fleet.announced and now - number('announced') or math.huge
local has_handler = args.declared or silence <= SILENT_STEPS * args.tick
return by_name({upkeep = upkeep, wakeups = has_handler and plan_wakeups(true, end_of_silent_lease(ns.leases))})
