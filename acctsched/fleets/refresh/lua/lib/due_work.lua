-- Lists the work that is due in a fleet, oldest first. An item of work is a slot's sweep or a due set, as
-- {slot, due_set, accounts, since (its place in the order)}. A sweep that is not yet open has its `turn` and
-- may be `is_catch_up`, or else is `is_extra`. The due sets are scored by time, except for reruns, which are
-- scored by deaths, and `next_in`, which is scored by step.
-- include: fleets/batches
-- include: fleets/line
-- include: fleets/extra_work
-- include: limits/sweep_delay
-- exports: INDIVIDUAL, batch_size, unleased_keys, catch_ups_spent, due_work

local INDIVIDUAL = -1

local function batch_size() return math.max(1, number('batch_size')) end

-- Returns up to `wanted` due accounts that no lease covers, and their scores.
local function unleased_keys(due_set, wanted, highest_score)
  local keys, scores, page = {}, {}, math.max(wanted, 10)
  for offset = 0, MOST_SCANNED, page do
    local due = redis.call('ZRANGEBYSCORE', namespace .. due_set, '-inf', highest_score or now, 'WITHSCORES',
      'LIMIT', offset, page)
    for i = 1, #due, 2 do
      if is_unleased(due[i]) then
        append(keys, due[i])
        append(scores, tonumber(due[i + 1]))
        if #keys == wanted then return keys, scores end
      end
    end
    if #due < 2 * page then break end
  end
  return keys, scores
end

-- Returns a due set's item of work, or nil if nothing in it is due.
local function due_in(due_set)
  local count = redis.call('ZCOUNT', namespace .. due_set, '-inf', now)
  local due = count > 0 and select(2, unleased_keys(due_set, 1))[1]
  -- The extra half millisecond puts a due set just behind a sweep that fell due at the same instant.
  return due and {slot = INDIVIDUAL, due_set = due_set, accounts = count, since = due + 0.5} or nil
end

-- Reruns and requests go first. Requests do not go first twice in a row, or a flood would starve the sweeps.
local function add_urgent(work)
  for rank, due_set in ipairs({RERUN, REQUESTED}) do
    local item = due_in(due_set)
    if item and not (due_set == REQUESTED and fleet.last_lane == REQUESTED) then item.since = rank - 3 end
    append(work, item)
  end
end

-- The first account in line goes ahead of younger work. Accounts that are always put off would then starve
-- the rest, so after a try with no success the line yields to the work due before `line_yields_to`.
local function add_retries(work)
  local item = due_in(RETRY)
  if not item then return end
  append(work, item)
  for _, other in ipairs(work) do
    if other.since >= 0 and other.since < number('line_yields_to') then return end
  end
  local first = first_in_line(1)[1]
  local place = first and redis.call('ZSCORE', ns.line, first) - 0.5
  if place and place < item.since then item.since, item.is_in_line = place, true end
end

-- Once accounts that fail slowly have used up their share of time, they run only when nothing else is due.
local function add_slow_failures(work)
  local item = due_in(SLOW)
  if item and number('slow_share_used_until') > now then
    if redis.call('ZCOUNT', ns.turns, '-inf', step - 1) > 0 then return end
    item.since = FIRST_RUN_PLACE - 1
  end
  append(work, item)
end

local function accounts_in(slot) return tonumber(redis.call('HGET', ns.sizes, slot) or 0) end

local function add_open_sweeps(work)
  local listed = {}
  for _, member in ipairs(redis.call('ZRANGE', ns.pending_ranges, 0, 99)) do
    local slot = slot_of(parse_range(member).low)
    if not listed[slot] then
      listed[slot] = true
      local turn = tonumber(redis.call('ZSCORE', ns.sweeps, slot) or step)
      local may_wait = turn > step and redis.call('SISMEMBER', ns.extra_sweeps, slot) == 1
      local since = may_wait and PASS_PLACE or math.min(step, turn) * args.tick
      append(work, {slot = slot, since = since, accounts = accounts_in(slot) - batch_size()})
    end
  end
end

local function catch_ups_spent() return number('catch_up_step') == step and number('catch_ups') or 0 end

-- Returns up to about `limit` slots whose schedule has a turn in this step.
local function slots_of_this_step(limit)
  local slots = schedules.is_plain(0) and {step % slot_count} or {}
  if not fleet.scheduled then return slots end
  for _, slot in ipairs(redis.call('ZRANGEBYSCORE', ns.coming_turns, '-inf', step - 1, 'LIMIT', 0, 100)) do
    local turn = schedules.turn_after(slot, step - 1)
    if turn then redis.call('ZADD', ns.coming_turns, turn, slot) end
  end
  for _, slot in ipairs(redis.call('ZRANGEBYSCORE', ns.coming_turns, step, step, 'LIMIT', 0, limit + redis.call('ZCARD', ns.sweeps))) do
    append(slots, tonumber(slot))
  end
  return slots
end

-- A sweep cannot open while its cron's next turn is unknown, as after an outage until the first tick.
local function can_open(slot) return not redis.call('ZSCORE', ns.sweeps, slot) and schedules.turn_after(slot, step) end

local function add_due_turns(work, limit)
  local function add(slot, turn, is_catch_up)
    if not can_open(slot) then return false end
    append(work, {slot = slot, turn = turn, is_catch_up = is_catch_up, since = turn * args.tick, accounts = accounts_in(slot)})
    return true
  end
  local is_current = {}
  for _, slot in ipairs(slots_of_this_step(limit)) do
    is_current[slot] = true
    local turn = tonumber(redis.call('ZSCORE', ns.turns, slot) or step + 1)
    if turn <= step then add(slot, turn) end
  end

  local allowed = math.min(limit, number('catch_up') * schedules.in_use() - catch_ups_spent())
  if allowed <= 0 then return end
  local overdue = redis.call('ZRANGEBYSCORE', ns.turns, '-inf', step - 1, 'WITHSCORES',
    'LIMIT', 0, allowed + 1 + redis.call('ZCARD', ns.sweeps))
  for i = 1, #overdue, 2 do
    local slot = tonumber(overdue[i])
    if allowed > 0 and not is_current[slot] and add(slot, tonumber(overdue[i + 1]), true) then
      allowed = allowed - 1
    end
  end
end

local function add_next_in(work)
  local turn = tonumber(redis.call('ZRANGEBYSCORE', ns.next_in_turns, '-inf', step, 'WITHSCORES', 'LIMIT', 0, 1)[2] or '')
  if not turn then return end
  append(work, {slot = INDIVIDUAL, due_set = NEXT_IN, turn = turn, since = turn * args.tick + 0.25,
    accounts = redis.call('ZCOUNT', ns.next_in_turns, '-inf', step)})
end

local function add_extra_work(work)
  if fleet.first_run == 'now' then
    fill_first_runs()
    local item = due_in(FIRST_RUN)
    if item then item.since = FIRST_RUN_PLACE end
    append(work, item)
  end
  local slot = next_of_pass()
  if slot and can_open(slot) then
    append(work, {slot = slot, is_extra = true, since = PASS_PLACE + 1, accounts = accounts_in(slot)})
  end
end

local function due_work(limit)
  local work = {}
  add_urgent(work)
  add_open_sweeps(work)
  if not sweeps_wait_until() then
    add_due_turns(work, limit)
    add_next_in(work)
  end
  add_retries(work)
  add_extra_work(work)
  add_slow_failures(work)
  table.sort(work, function(a, b) return a.since < b.since end)
  return work
end
