-- When each slot's turns are. The fleet's own schedule has the number 0, and those that accounts are given
-- have higher ones. A slot is its schedule's number times SLOTS_PER_SCHEDULE, plus its place in the schedule.
-- A schedule is stored as {text, period, turns}. `period` is in steps, and for a cron it is the mean. Only a
-- cron has `turns`: the steps of one past match and a few to come, which fleets/upkeep.py keeps up to date.
-- include: fleets/fleet
-- exports: SLOTS_PER_SCHEDULE, schedules, next_turn

local SLOTS_PER_SCHEDULE = 2 ^ 27
local FLEET_PERIOD = {period = slot_count}
local is_cron_fleet = (fleet.cron or '') ~= ''
local schedules, loaded = {}, {}

function schedules.number_of(slot) return math.floor(slot / SLOTS_PER_SCHEDULE) end

-- Returns whether the fleet has ever had a cron, or an account with a schedule of its own.
function schedules.are_used() return rawget(fleet, 'scheduled') ~= nil end

-- A plain slot is due whenever `step % slot_count` is that slot.
function schedules.is_plain(slot) return not is_cron_fleet and schedules.number_of(slot) == 0 end

function schedules.of(slot)
  if schedules.is_plain(slot) then return FLEET_PERIOD end
  local its_number = schedules.number_of(slot)
  loaded[its_number] = loaded[its_number] or decode_table(redis.call('HGET', ns.schedules, its_number)) or FLEET_PERIOD
  return loaded[its_number]
end

-- Returns a slot's first turn after the step `since`, or nil if its cron's stored turns have run out.
function schedules.turn_after(slot, since)
  local schedule, place = schedules.of(slot), slot % SLOTS_PER_SCHEDULE
  if not schedule.turns then return since + 1 + (place - since - 1) % schedule.period end
  for _, turn in ipairs(schedule.turns) do
    if turn + place > since then return turn + place end
  end
end

-- Returns the step of a slot's latest turn so far, and the step that it stands for, which is before any spread.
function schedules.latest_turn(slot)
  local schedule, place = schedules.of(slot), slot % SLOTS_PER_SCHEDULE
  if not schedule.turns then
    local turn = schedules.turn_after(slot, step - schedule.period)
    return turn, turn
  end
  local latest = schedule.turns[1]
  for _, turn in ipairs(schedule.turns) do
    if turn + place <= step then latest = turn end
  end
  return latest + place, latest
end

-- Returns a slot's first turn after this step. In a copy, turns count from the oldest that the original owed.
local function next_turn(slot)
  return schedules.turn_after(slot, fleet.first_step and number('first_step') - 1 or step) or step + 1
end

-- Returns the instant after which an account of this slot is stale, unless it succeeds again.
function schedules.stale_after(slot, last_success)
  local schedule = schedules.of(slot)
  if not schedule.turns then return last_success + (schedule.period + 1) * args.tick end
  return ((schedules.turn_after(slot, math.floor(last_success / args.tick)) or step) + 1) * args.tick
end

-- Notes the step in which turns were planned. A tick that finds it in the future knows that the clock was put back.
function schedules.note_planning()
  if step > number('planned_in') then set_field('planned_in', step) end
end

-- Returns whether a cron fleet is within `steps` of a turn's start, or is behind. If that is over half of the time, it
-- returns false, as a copy that waited for the turn's end might never begin.
function schedules.is_in_spread(steps)
  local schedule = schedules.of(0)
  if not schedule.turns or 2 * steps > schedule.period then return false end
  return (schedules.turn_after(0, step - steps) or step) <= step or lag() > 0
end

function schedules.plan_turn(slot, turn)
  redis.call('ZADD', ns.turns, turn, slot)
  if not schedules.is_plain(slot) then redis.call('ZADD', ns.coming_turns, turn, slot) end
  schedules.note_planning()
end

function schedules.store(its_number, schedule)
  local turns = schedule.turns
  loaded[its_number] = {text = schedule.text, period = schedule.period, turns = turns}
  redis.call('HSET', ns.schedules, its_number, cjson.encode(loaded[its_number]))
  if turns then redis.call('ZADD', ns.reviews, schedule.review, its_number) end
  schedules.note_planning()
end

-- The caller chose the numbers of `given` from an earlier read, so this fails if they no longer fit.
function schedules.check(given)
  for _, each in ipairs(given or {}) do
    local stored = tonumber(redis.call('HGET', ns.schedule_numbers, each.text) or '')
    local fits = stored == each.number or not stored and redis.call('HEXISTS', ns.schedules, each.number) == 0
    if each.number > 0 and not fits then refuse('changed') end
  end
end

function schedules.register(given)
  for _, each in ipairs(given or {}) do
    use_latest_format()
    if not schedules.are_used() then set_field('scheduled', 0) end
    schedules.store(each.number, each)
    if each.number > 0 and redis.call('HSET', ns.schedule_numbers, each.text, each.number) == 1 then
      redis.call('ZADD', ns.reviews, step, each.number)
    end
  end
end

-- Counts accounts into or out of a slot's schedule. A tick drops a schedule that is left with none.
function schedules.count(slot, growth)
  local its_number = schedules.number_of(slot)
  if its_number == 0 or growth == 0 then return end
  set_field('scheduled', number('scheduled') + growth)
  local rate = number('scheduled_rate') + growth / schedules.of(slot).period
  set_field('scheduled_rate', number('scheduled') > 0 and rate or 0)
  if redis.call('HINCRBY', ns.schedule_sizes, its_number, growth) <= 0 then
    redis.call('HDEL', ns.schedule_sizes, its_number)
    redis.call('ZADD', ns.reviews, step, its_number)
  end
end

-- Returns how many turns the fleet's accounts have in a step, on average.
function schedules.turns_per_step()
  local on_own = number('accounts') - number('scheduled')
  return math.max(0, on_own / schedules.of(0).period + number('scheduled_rate') + number('next_in_rate'))
end
