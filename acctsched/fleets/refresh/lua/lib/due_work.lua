-- Lists the work that is due in a fleet. An item of work is a slot's sweep or a due set, as {slot, due_set, accounts,
-- since}. A sweep that is not yet open has its `turn` and may be `is_catch_up`, or else is `is_extra`. The due sets are
-- scored by time, except for reruns, which are scored by deaths, and `next_in`, which is scored by step.
--
-- Items are sorted by `since`, which gives this order:
--   below zero: reruns, requests, and then releases from the waitlist
--   an instant: when ordinary work fell due. Of the same instant, sweeps go before `next_in`, and that before due sets.
--   just below FIRST_RUN_PLACE: releases and slow failures that have had their share of time
--   FIRST_RUN_PLACE and PASS_PLACE: first runs, and then the extra sweeps of a `refresh_all`
-- include: fleets/batches
-- include: fleets/line
-- include: fleets/extra_work
-- include: fleets/releases
-- include: fleets/pacing
-- include: limits/sweep_delay
-- exports: INDIVIDUAL, WAITLIST, batch_size, unleased_keys, catch_ups_spent, due_work

local INDIVIDUAL, WAITLIST = -1, NAMESPACE_KEYS.waitlist
local FIRST_RUN_PLACE, PASS_PLACE = extra_work.FIRST_RUN_PLACE, extra_work.PASS_PLACE
local SLOTS_IN_VIEW, MOST_OVERDUE_READ, MOST_CATCH_UPS = 8, 2500, 500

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
  local first = line.first(1)[1]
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

-- After an outage, each of a fleet's schedules may open `catch_up` overdue slots in a step. A fleet with only its own
-- period counts them in the field `catch_ups`. Any other fleet lists the step's slots in ns.catch_ups beforehand.
local function catch_ups_spent() return number('catch_up_step') == step and number('catch_ups') or 0 end

-- Returns the first few slots of a sorted set. Their number does not depend on the caller's limit, as claims and wake-ups
-- must see the same slots, or a wake-up that finds nothing would send another without end.
local function first_slots(set, from, to)
  local slots = redis.call('ZRANGEBYSCORE', set, from, to, 'LIMIT', 0, SLOTS_IN_VIEW + redis.call('ZCARD', ns.sweeps))
  for i = 1, #slots do slots[i] = tonumber(slots[i]) end
  return slots
end

-- Returns some of the slots whose schedule has a turn in this step.
local function slots_of_this_step()
  local slots = schedules.is_plain(0) and {step % slot_count} or {}
  if not schedules.are_used() then return slots end
  for _, slot in ipairs(redis.call('ZRANGEBYSCORE', ns.coming_turns, '-inf', step - 1, 'LIMIT', 0, 100)) do
    local turn = schedules.turn_after(slot, step - 1)
    if turn then redis.call('ZADD', ns.coming_turns, turn, slot) end
    schedules.note_planning()
  end
  for _, slot in ipairs(first_slots(ns.coming_turns, step, step)) do append(slots, slot) end
  return slots
end

-- Lists the oldest overdue slots of each schedule in ns.catch_ups. This runs once a step.
local function choose_catch_ups()
  set_field('catch_up_step', step)
  redis.call('UNLINK', ns.catch_ups)
  local overdue = redis.call('ZRANGEBYSCORE', ns.turns, '-inf', step - 1, 'LIMIT', 0, MOST_OVERDUE_READ)
  -- One schedule's backlog may fill that list, so each step also reads another part of the rest.
  local count = #overdue == MOST_OVERDUE_READ and redis.call('ZCOUNT', ns.turns, '-inf', step - 1) or 0
  if count > MOST_OVERDUE_READ then
    local from = (1 + step % math.ceil(count / MOST_OVERDUE_READ - 1)) * MOST_OVERDUE_READ
    for _, slot in ipairs(redis.call('ZRANGE', ns.turns, from, math.min(from + MOST_OVERDUE_READ, count) - 1)) do append(overdue, slot) end
  end
  local chosen, counts, most = {}, {}, number('catch_up')
  for _, slot in ipairs(overdue) do
    local schedule = schedules.number_of(slot)
    if (counts[schedule] or 0) < most and #chosen < 2 * MOST_CATCH_UPS then
      local is_current = schedules.turn_after(slot, step - 1) == step
      if not (is_current or redis.call('ZSCORE', ns.sweeps, slot)) then
        counts[schedule] = (counts[schedule] or 0) + 1
        append(chosen, #chosen, slot)
      end
    end
  end
  call_in_chunks('ZADD', ns.catch_ups, chosen)
end

-- Returns overdue slots, the oldest first, and how many of them may still be opened in this step.
local function overdue_slots()
  if not schedules.are_used() then
    local allowed = number('catch_up') - catch_ups_spent()
    return allowed > 0 and first_slots(ns.turns, '-inf', step - 1) or {}, allowed
  end
  if number('catch_up_step') ~= step then choose_catch_ups() end
  return first_slots(ns.catch_ups, '-inf', '+inf'), math.huge
end

-- A sweep cannot open while its cron's next turn is unknown, as after an outage until the first tick.
local function can_open(slot) return not redis.call('ZSCORE', ns.sweeps, slot) and schedules.turn_after(slot, step) end

local function add_due_turns(work, limit)
  local function add(slot, turn, is_catch_up)
    if not can_open(slot) then return false end
    append(work, {slot = slot, turn = turn, is_catch_up = is_catch_up, since = turn * args.tick, accounts = accounts_in(slot)})
    return true
  end
  local is_current, listed = {}, 0
  for _, slot in ipairs(slots_of_this_step()) do
    is_current[slot] = true
    local turn = listed < limit and tonumber(redis.call('ZSCORE', ns.turns, slot) or '') or step + 1
    if turn <= step and add(slot, turn) then listed = listed + 1 end
  end

  local overdue, allowed = overdue_slots()
  allowed = math.min(limit, allowed)
  for _, slot in ipairs(overdue) do
    if allowed == 0 then break end
    local turn = tonumber(redis.call('ZSCORE', ns.turns, slot) or step)
    if turn >= step then
      redis.call('ZREM', ns.catch_ups, slot)
    elseif not is_current[slot] and add(slot, turn, true) then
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
    extra_work.fill_first_runs()
    local item = due_in(FIRST_RUN)
    if item then item.since = FIRST_RUN_PLACE end
    append(work, item)
  end
  local slot = extra_work.next_of_pass()
  if slot and can_open(slot) then
    append(work, {slot = slot, is_extra = true, since = PASS_PLACE + 1, accounts = accounts_in(slot)})
  end
end

-- Released accounts go first, as their buckets would stand idle otherwise, but they alternate with other work.
local function add_releases(work)
  local has_other_work = work[1] ~= nil
  work.has_releases = releases.are_due(has_other_work)
  if not work.has_releases then return end
  -- A yield of over a minute was set on a wrong clock.
  local yields_for = number('waitlist_yields_until') - now
  local yields = fleet.last_lane == WAITLIST or (yields_for > 0 and yields_for < 60000)
  append(work, {slot = INDIVIDUAL, due_set = WAITLIST, accounts = 1, has_other_work = has_other_work,
    since = yields and FIRST_RUN_PLACE - 2 or -0.5})
end

local function drop_paced(work)
  for i = #work, 1, -1 do
    if pacing.covers(work[i]) then table.remove(work, i) end
  end
end

-- Returns the items in order. `limit` bounds the sweeps to open of this step, and those to catch up.
local function due_work(limit)
  local work = {}
  add_urgent(work)
  add_open_sweeps(work)
  if not sweep_delay.ends() then
    add_due_turns(work, limit)
    add_next_in(work)
  end
  if pacing.waits_until() then drop_paced(work) end
  add_retries(work)
  add_extra_work(work)
  add_slow_failures(work)
  add_releases(work)
  table.sort(work, function(a, b) return a.since < b.since end)
  return work
end
