-- Accounts that differ from their slot. `flagged` indexes each that has a record, is parked or is busy.
-- include: fleets/sweeps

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

-- Records are JSON arrays, in the order of rules/records.py. One that never succeeded is oldest.
local function last_success_of(record) return string.match(record, '^%[(%d+)') or -1 end

-- A script looks at no more than so many accounts of a lane to find those that no lease covers.
local MOST_SCANNED = 500

local function not_before_of(record)
  local readable, fields = pcall(cjson.decode, record)
  return readable and type(fields) == 'table' and type(fields[6]) == 'number' and fields[6] or 0
end

local function with_not_before(record, instant)
  local readable, fields = pcall(cjson.decode, record)
  if not (readable and type(fields) == 'table') then return record end
  return cjson.encode({fields[1] or cjson.null, fields[2] or 0, fields[3] or cjson.null, fields[4] or cjson.null,
    fields[5] or false, instant})
end

-- `aged` orders the accounts that have a record and are not parked.
local function index_age(key)
  local record = redis.call('HEXISTS', space .. 'parked', key) == 0 and redis.call('HGET', space .. 'records', key)
  if record then return redis.call('ZADD', space .. 'aged', last_success_of(record), key) end
  redis.call('ZREM', space .. 'aged', key)
end

local function is_free(key)
  return redis.call('HEXISTS', space .. 'busy', key) == 0 and not is_within('held', key)
end

-- Stands for the holder of a busy account that has been removed.
local REMOVED = 'removed'

local function mark_busy(key, holder)
  redis.call('HSET', space .. 'busy', key, holder)
  redis.call('ZADD', space .. 'flagged', 0, key)
end

-- Keeps an account from inheriting its slot's next `last_success`. Returns its record, or nil if
-- it is not a member.
local function give_own_record(key)
  local record = read_record(key)
  if record and redis.call('HSETNX', space .. 'records', key, record) == 1 then
    redis.call('ZADD', space .. 'flagged', 0, key)
    index_age(key)
  end
  return record
end

-- Holds an account under a lease of its own. Sweeps pass it by meanwhile.
local function hold_account(key, holder)
  local record = give_own_record(key)
  mark_busy(key, record and holder or REMOVED)
  return record
end

local function unflag_if_plain(key)
  for _, name in ipairs({'records', 'parked', 'busy'}) do
    if redis.call('HEXISTS', space .. name, key) == 1 then return end
  end
  redis.call('ZREM', space .. 'flagged', key)
end

local function forget_accounts(keys)
  for _, name in ipairs({'records', 'parked', 'unfinished', 'waiting_since'}) do
    if redis.call('EXISTS', space .. name) == 1 then call_with('HDEL', space .. name, keys) end
  end
  for _, name in ipairs({'flagged', 'aged', 'failing', 'retry', 'asked', 'rerun', 'slow', 'put_off', 'line'}) do
    if redis.call('EXISTS', space .. name) == 1 then call_with('ZREM', space .. name, keys) end
  end
  if redis.call('EXISTS', cursors) == 1 then
    local tokens = {}
    for i, key in ipairs(keys) do tokens[i] = token_of(key) end
    call_with('HDEL', cursors, tokens)
  end
  -- A call in flight has lost its say, but must still keep others from overlapping it.
  if redis.call('EXISTS', space .. 'busy') == 0 then return end
  for i, holder in ipairs(get_many(space .. 'busy', keys)) do
    if holder then mark_busy(keys[i], REMOVED) end
  end
end
