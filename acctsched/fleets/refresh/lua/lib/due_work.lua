-- What is due in a fleet, oldest first.
-- Accounts due by themselves wait in lanes: `rerun` (scored by deaths), `asked`, `retry`, and `slow`
-- for those whose last call was a slow failure.
-- include: fleets/batches
-- include: fleets/line
-- include: limits/sweep_delay

local INDIVIDUAL = -1

local function batch_size() return math.max(1, number('batch_size')) end

-- Up to `wanted` due accounts that no lease covers, and their scores.
local function free_keys(lane, wanted, highest_score)
  local keys, scores, page = {}, {}, math.max(wanted, 10)
  for offset = 0, MOST_SCANNED, page do
    local due = redis.call('ZRANGEBYSCORE', space .. lane, '-inf', highest_score or now, 'WITHSCORES',
      'LIMIT', offset, page)
    for i = 1, #due, 2 do
      if is_free(due[i]) then
        append(keys, due[i])
        append(scores, tonumber(due[i + 1]))
        if #keys == wanted then return keys, scores end
      end
    end
    if #due < 2 * page then break end
  end
  return keys, scores
end

-- Returns the lane's item of work, or nil if nothing in it is due.
local function due_in_lane(lane)
  local count = redis.call('ZCOUNT', space .. lane, '-inf', now)
  local due = count > 0 and select(2, free_keys(lane, 1))[1]
  -- A lane queues with the sweeps, just behind the one of its step.
  return due and {slot = INDIVIDUAL, lane = lane, accounts = count, since = due + 0.5} or nil
end

-- Reruns and requests go first, but requests not twice in a row, or a flood of them would starve the sweeps.
local function add_urgent_lanes(work)
  for rank, lane in ipairs({'rerun', 'asked'}) do
    local item = due_in_lane(lane)
    if item and not (lane == 'asked' and fleet.last_lane == 'asked') then item.since = rank - 3 end
    append(work, item)
  end
end

-- Whoever has waited longest goes first. Accounts that are put off whenever they are called would then
-- starve the rest, so after a fruitless try the line yields to the work due before `line_yields_to`.
local function add_retries(work)
  local item = due_in_lane('retry')
  if not item then return end
  append(work, item)
  for _, other in ipairs(work) do
    if other.since >= 0 and other.since < number('line_yields_to') then return end
  end
  local first = first_in_line(1)[1]
  local place = first and redis.call('ZSCORE', space .. 'line', first) - 0.5
  if place and place < item.since then item.since, item.is_in_line = place, true end
end

-- Once accounts that fail slowly have used up their share of time, they get only what is spare.
local function add_slow_failures(work)
  local item = due_in_lane('slow')
  if item and number('slow_share_used_until') > now then
    if redis.call('ZCOUNT', space .. 'turns', '-inf', step - 1) > 0 then return end
    item.since = math.huge
  end
  append(work, item)
end

local function accounts_in(slot) return tonumber(redis.call('HGET', space .. 'sizes', slot) or 0) end

local function add_open_sweeps(work)
  local listed = {}
  for _, member in ipairs(redis.call('ZRANGE', space .. 'todo', 0, 99)) do
    local slot = slot_of(parse_range(member).low)
    if not listed[slot] then
      listed[slot] = true
      local turn = math.min(step, tonumber(redis.call('ZSCORE', space .. 'sweeps', slot) or step))
      append(work, {slot = slot, since = turn * args.tick, accounts = accounts_in(slot) - batch_size()})
    end
  end
end

local function catch_ups_spent() return number('catch_up_step') == step and number('catch_ups') or 0 end

local function add_due_turns(work, limit)
  local function add(slot, turn)
    if redis.call('ZSCORE', space .. 'sweeps', slot) then return false end
    append(work, {slot = slot, turn = turn, since = turn * args.tick, accounts = accounts_in(slot)})
    return true
  end
  local current = step % slot_count
  local turn = tonumber(redis.call('ZSCORE', space .. 'turns', current) or step + 1)
  if turn <= step then add(current, turn) end

  local allowed = math.min(limit, number('catch_up') - catch_ups_spent())
  if allowed <= 0 then return end
  local overdue = redis.call('ZRANGEBYSCORE', space .. 'turns', '-inf', step - 1, 'WITHSCORES',
    'LIMIT', 0, allowed + 1 + redis.call('ZCARD', space .. 'sweeps'))
  for i = 1, #overdue, 2 do
    local slot = tonumber(overdue[i])
    if allowed > 0 and slot ~= current and add(slot, tonumber(overdue[i + 1])) then
      allowed = allowed - 1
    end
  end
end

local function due_work(limit)
  local work = {}
  add_urgent_lanes(work)
  add_open_sweeps(work)
  if not sweeps_wait_until() then add_due_turns(work, limit) end
  add_retries(work)
  add_slow_failures(work)
  table.sort(work, function(a, b) return a.since < b.since end)
  return work
end
