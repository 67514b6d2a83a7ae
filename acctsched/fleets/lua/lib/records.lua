-- Most accounts are regular: they store nothing but their id, and share their slot's times. An account that
-- has a record of its own, is parked or is leased by itself is irregular, and listed in ns.irregular.
-- include: fleets/sweeps
-- include: fleets/next_in
-- include: fleets/waitlist
-- exports: own_record, read_record, NEVER_SUCCEEDED, last_success_of, error_of, failed_at_of, not_before_of, with_not_before
-- exports: without_interval, RERUN, REQUESTED, RETRY, SLOW, FIRST_RUN, NEXT_IN, MOST_SCANNED, age_score, index_age
-- exports: is_unleased, REMOVED, set_holder, give_own_record, lease_account, unindex_if_regular
-- exports: backoff_ends, old_keys_in_use, forget_accounts, rename_account

-- Returns the record that a regular account has through its slot, or nil if the account is not a member.
--   fleets/members/pages.py applies the same rule to whole pages.
local function implied_record(key)
  local slot = slot_of(key)
  local state = read_slot(slot)
  local join_state = join_state_of(key, state.sweep)
  if not join_state then return nil end
  local last_success = state.began
  if join_state == NEW then
    last_success = nil
  elseif is_within(ns.pending_ranges, key) or is_within(ns.leased_ranges, key) then
    last_success = join_state == SWEPT and state.shared
  end
  return '[' .. (last_success or 'null') .. ']'
end

local function own_record(key) return redis.call('HGET', ns.records, key) or next_in.read_record(key) end

local function read_record(key) return own_record(key) or implied_record(key) end

-- Records are JSON arrays, with the fields of fleets/records.py's Record in order.
local LAST_SUCCESS, ERROR, FAILED_AT, NOT_BEFORE, INTERVAL = 1, 3, 4, 6, 7
-- As a score, this sorts before every real `last_success`.
local NEVER_SUCCEEDED = -1

local function number_in(record, position)
  local value = (decode_table(record) or {})[position]
  return type(value) == 'number' and value or nil
end

local function last_success_of(record) return number_in(record, LAST_SUCCESS) or NEVER_SUCCEEDED end
local function error_of(record) return (decode_table(record) or {})[ERROR] end
local function failed_at_of(record) return number_in(record, FAILED_AT) end
local function not_before_of(record) return number_in(record, NOT_BEFORE) or 0 end

local function with_not_before(record, instant)
  local fields = decode_table(record)
  if not fields then return record end
  return cjson.encode({fields[1] or cjson.null, fields[2] or 0, fields[3] or cjson.null, fields[4] or cjson.null,
    fields[5] or false, instant, fields[INTERVAL]})
end

local function without_interval(record)
  return number_in(record, INTERVAL) and string.match(record, '^(.*),') .. ']' or record
end

-- An account that is due outside a sweep waits in one of these due sets. These are their stored names.
local RERUN, REQUESTED = NAMESPACE_KEYS.rerun, NAMESPACE_KEYS.requested
local RETRY, SLOW = NAMESPACE_KEYS.retry, NAMESPACE_KEYS.slow
local FIRST_RUN, NEXT_IN = NAMESPACE_KEYS.first_runs, NAMESPACE_KEYS.next_in_turns
-- A script looks at no more than this many accounts of a due set to find those that no lease covers.
local MOST_SCANNED = 500

-- Returns an account's score in ns.by_age. On the fleet's own period that is its last success. Other schedules shift
-- it, so that all accounts go stale at the same score.
local function age_score(key, last_success)
  if not schedules.are_used() or last_success + 0 == NEVER_SUCCEEDED then return last_success end
  return schedules.stale_after(slot_of(key), last_success) - (slot_count + 1) * args.tick
end

-- Updates ns.by_age, which lists the accounts that have a record and are not parked, and ns.parked_failing.
local function index_age(key)
  local is_parked = redis.call('HEXISTS', ns.parked, key) == 1
  local cause = is_parked and redis.call('ZSCORE', ns.failing, key)
  if cause then redis.call('ZADD', ns.parked_failing, cause, key) else redis.call('ZREM', ns.parked_failing, key) end
  local record = not is_parked and redis.call('HGET', ns.records, key)
  if record then return redis.call('ZADD', ns.by_age, age_score(key, last_success_of(record)), key) end
  redis.call('ZREM', ns.by_age, key)
end

-- Returns when an account that is backing off is next due, or nil if it leaves out no turn.
local function backoff_ends(key)
  local due = tonumber(redis.call('ZSCORE', ns.slow, key) or '')
  return due and due > next_turn(slot_of(key)) * args.tick and due or nil
end

local function is_unleased(key)
  return redis.call('HEXISTS', ns.leased_accounts, key) == 0 and not is_within(ns.leased_ranges, key)
end

-- Returns the keys that a removed account had, and under which a call of it may still be going on.
local function old_keys_in_use(token)
  local keys = {}
  for key in string.gmatch(redis.call('HGET', ns.departed, token) or '', '[^\1]+') do
    if not is_unleased(key) then append(keys, key) end
  end
  return keys
end

-- This replaces the holder of a leased account that has been removed from the fleet.
local REMOVED = 'removed'

local function set_holder(key, holder)
  redis.call('HSET', ns.leased_accounts, key, holder)
  redis.call('ZADD', ns.irregular, 0, key)
end

-- Gives an account its own record, or it would inherit its slot's next `last_success` without being called.
-- That ends a `next_in`. Returns the record, or nil if the account is not a member.
local function give_own_record(key)
  local record = read_record(key)
  if record and redis.call('HSETNX', ns.records, key, record) == 1 then
    next_in.cancel({key})
    redis.call('ZADD', ns.irregular, 0, key)
    index_age(key)
  end
  return record
end

-- Leases one account outside any range. Sweeps skip it meanwhile.
local function lease_account(key, holder)
  local record = give_own_record(key)
  set_holder(key, record and holder or REMOVED)
  return record
end

local function unindex_if_regular(key)
  for _, hash in ipairs({ns.records, ns.parked, ns.leased_accounts}) do
    if redis.call('HEXISTS', hash, key) == 1 then return end
  end
  redis.call('ZREM', ns.irregular, key)
end

-- These name all that is stored by an account's key, but for its lease, any `next_in` and the waitlist.
local HASHES = {'records', 'parked', 'unfinished', 'waiting_since', 'owed_turns', 'served_turns', 'reschedules'}
local SORTED_SETS = {'irregular', 'by_age', 'failing', 'failing_since', 'retry', 'requested', 'open_requests',
  'rerun', 'slow', 'first_runs', 'put_off', 'line', 'owed_to_refresh_all', 'owed_to_cron', 'passed_over', 'parked_failing'}

-- Moves what an account has stored to its key on another schedule.
local function rename_account(key, new_key)
  local is_irregular = redis.call('ZSCORE', ns.irregular, key)
  for _, name in ipairs(is_irregular and HASHES or {}) do
    local value = redis.call('HGET', ns[name], key)
    if value then
      redis.call('HDEL', ns[name], key)
      redis.call('HSET', ns[name], new_key, value)
    end
  end
  for _, name in ipairs(is_irregular and SORTED_SETS or {'requested', 'open_requests', 'first_runs', 'rerun'}) do
    local score = redis.call('ZSCORE', ns[name], key)
    if score then
      redis.call('ZREM', ns[name], key)
      redis.call('ZADD', ns[name], score, new_key)
    end
  end
  local entry = is_irregular and waitlist.remove({key})[1]
  if entry then waitlist.add({new_key}, {entry}) end
end

-- Drops all that is stored by these accounts' keys. With `is_reset` they stay members, and keep their parks and schedules.
local function forget_accounts(keys, is_reset)
  for _, name in ipairs(HASHES) do
    local is_kept = is_reset and (name == 'parked' or name == 'reschedules')
    if not is_kept and redis.call('EXISTS', ns[name]) == 1 then call_in_chunks('HDEL', ns[name], keys) end
  end
  for _, name in ipairs(SORTED_SETS) do
    if redis.call('EXISTS', ns[name]) == 1 then call_in_chunks('ZREM', ns[name], keys) end
  end
  next_in.cancel(keys)
  waitlist.remove(keys)
  for i, reason in ipairs(is_reset and get_many(ns.parked, keys) or {}) do
    if reason then redis.call('ZADD', ns.irregular, 0, keys[i]) end
  end
  if redis.call('EXISTS', cursors) == 1 then
    local tokens = {}
    for i, key in ipairs(keys) do tokens[i] = token_of(key) end
    call_in_chunks('HDEL', cursors, tokens)
  end
  -- A removed account's call may no longer store its outcome. It keeps its lease, so that no second call
  -- overlaps it if the account is added again.
  if redis.call('EXISTS', ns.leased_accounts) == 0 then return end
  for i, holder in ipairs(get_many(ns.leased_accounts, keys)) do
    if holder then set_holder(keys[i], REMOVED) end
  end
end
