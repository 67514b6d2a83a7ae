-- Accounts that differ from their slot. `flagged` indexes each one that has a record or is parked.
-- include: sweeps

-- The record that a healthy account implies, or nil if it is not a member.
local function implied_record(key)
  local slot = slot_of(key)
  local state = read_slot(slot)
  local mark = mark_of(key, state.sweep)
  if not mark then return nil end
  local last_success = state.began
  if mark == WAITING then
    last_success = nil
  elseif is_within('todo', key) or is_within('held', key) then
    last_success = mark == SETTLED and state.shared
  end
  return '[' .. (last_success or 'null') .. ']'
end

local function read_record(key)
  return redis.call('HGET', space .. 'records', key) or implied_record(key)
end

-- Holds an account under a lease of its own. Sweeps pass it by meanwhile, so it needs its own
-- record. Returns that record, or nil if it is not a member.
local function hold_account(key, holder)
  local record = read_record(key)
  if record then
    redis.call('HSET', space .. 'records', key, record)
    redis.call('ZADD', space .. 'flagged', 0, key)
  end
  redis.call('HSET', space .. 'busy', key, holder)
  return record
end

-- Leaves `busy` alone: a call in flight must still keep others from overlapping it.
local function forget_accounts(keys)
  for _, name in ipairs({'records', 'parked'}) do
    if redis.call('EXISTS', space .. name) == 1 then call_with('HDEL', space .. name, keys) end
  end
  for _, name in ipairs({'flagged', 'failing', 'retry', 'asked', 'rerun'}) do
    if redis.call('EXISTS', space .. name) == 1 then call_with('ZREM', space .. name, keys) end
  end
end
