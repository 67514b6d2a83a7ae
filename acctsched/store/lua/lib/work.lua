-- What is due in a fleet, oldest first.
-- Accounts due by themselves wait in lanes: `rerun` (scored by deaths), `asked` and `retry`.
-- include: batches

local INDIVIDUAL = -1

local function batch_size() return math.max(1, number('batch_size')) end

-- Up to `wanted` due accounts that no lease covers, and the score of the first.
local function free_keys(lane, wanted, highest_score)
  local keys, first_score, page = {}, nil, math.max(wanted, 10)
  for offset = 0, 500, page do
    local due = redis.call('ZRANGEBYSCORE', space .. lane, '-inf', highest_score or now, 'WITHSCORES',
      'LIMIT', offset, page)
    for i = 1, #due, 2 do
      if is_free(due[i]) then
        append(keys, due[i])
        first_score = first_score or tonumber(due[i + 1])
        if #keys == wanted then return keys, first_score end
      end
    end
    if #due < 2 * page then break end
  end
  return keys, first_score
end

local function add_lanes(work)
  for rank, lane in ipairs({'rerun', 'asked', 'retry'}) do
    local count = redis.call('ZCOUNT', space .. lane, '-inf', now)
    local keys, since = {}, nil
    if count > 0 then keys, since = free_keys(lane, 1) end
    if keys[1] then
      -- Retries queue with the sweeps, just behind the one of their step. The others go first, but
      -- requests not twice in a row, or a flood of them would starve the sweeps.
      local queues = lane == 'retry' or (lane == 'asked' and fleet.last_lane == 'asked')
      append(work, {slot = INDIVIDUAL, lane = lane, accounts = count, since = queues and since + 0.5 or rank - 3})
    end
  end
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
  add_lanes(work)
  add_open_sweeps(work)
  add_due_turns(work, limit)
  table.sort(work, function(a, b) return a.since < b.since end)
  return work
end
