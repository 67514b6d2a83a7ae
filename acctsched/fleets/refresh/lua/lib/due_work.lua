-- Lists the work that is due in a fleet, oldest first. An item of work is a slot's sweep or a due set, as
-- {slot, due_set, turn (of a sweep not yet open), accounts, since (its place in the order)}. The due sets are
-- scored by time, except for reruns, which are scored by deaths.
-- include: fleets/batches
-- include: fleets/line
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
    item.since = math.huge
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
      local turn = math.min(step, tonumber(redis.call('ZSCORE', ns.sweeps, slot) or step))
      append(work, {slot = slot, since = turn * args.tick, accounts = accounts_in(slot) - batch_size()})
    end
  end
end

local function catch_ups_spent() return number('catch_up_step') == step and number('catch_ups') or 0 end

local function add_due_turns(work, limit)
  local function add(slot, turn)
    if redis.call('ZSCORE', ns.sweeps, slot) then return false end
    append(work, {slot = slot, turn = turn, since = turn * args.tick, accounts = accounts_in(slot)})
    return true
  end
  local current = step % slot_count
  local turn = tonumber(redis.call('ZSCORE', ns.turns, current) or step + 1)
  if turn <= step then add(current, turn) end

  local allowed = math.min(limit, number('catch_up') - catch_ups_spent())
  if allowed <= 0 then return end
  local overdue = redis.call('ZRANGEBYSCORE', ns.turns, '-inf', step - 1, 'WITHSCORES',
    'LIMIT', 0, allowed + 1 + redis.call('ZCARD', ns.sweeps))
  for i = 1, #overdue, 2 do
    local slot = tonumber(overdue[i])
    if allowed > 0 and slot ~= current and add(slot, tonumber(overdue[i + 1])) then
      allowed = allowed - 1
    end
  end
end

local function due_work(limit)
  local work = {}
  add_urgent(work)
  add_open_sweeps(work)
  if not sweeps_wait_until() then add_due_turns(work, limit) end
  add_retries(work)
  add_slow_failures(work)
  table.sort(work, function(a, b) return a.since < b.since end)
  return work
end
