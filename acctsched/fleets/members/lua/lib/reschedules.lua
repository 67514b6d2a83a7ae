-- A change of schedule gives an account another slot, and so another key. A batch knows its accounts by key,
-- so the change of a leased account waits in ns.reschedules until its lease has ended.
-- include: fleets/page_edits
-- include: fleets/directory
-- include: fleets/turn_due
-- include: fleets/move_log
-- exports: reschedule, apply_reschedules

-- Each change may rewrite two pages, so this many keep a script within a few milliseconds.
local MOST_CHANGES = 40

local function is_ahead_of_pass(key)
  local slot = slot_of(key)
  if not fleet.pass_from then return false end
  return slot >= number('pass_from') or redis.call('SISMEMBER', ns.extra_sweeps, slot) == 1 and is_within(ns.pending_ranges, key)
end

local function has_turn_come(key) return turn_due(key) <= now and not redis.call('ZSCORE', ns.slow, key) end

-- Returns the instant of the turn that the account's next call stands for, or 0 if that is for no turn.
local function owed_turn(key, record, join_state)
  if next_in.has(key) then return has_turn_come(key) and turn_due(key) or 0 end
  local turn, stands_for = schedules.latest_turn(slot_of(key))
  local owed_before, changed_in = string.match(redis.call('HGET', ns.owed_turns, key) or '', '^(%d+),(%d+)$')
  if owed_before and turn <= tonumber(changed_in) then return tonumber(owed_before) end
  local is_unserved = join_state ~= NEW and last_success_of(record) < turn * args.tick
  return (is_unserved or has_turn_come(key)) and stands_for * args.tick or 0
end

-- Reads what a change must know while the account is still in its old slot.
local function plan_change(key, slot)
  local new_key, own = slot_prefix(slot) .. token_of(key), own_record(key)
  local join_state = join_state_of(key, read_slot(slot_of(key)).sweep)
  -- An account whose turn has come, or that would miss a `refresh_all`, must still get that call.
  local is_owed = has_turn_come(key) or is_ahead_of_pass(key) and not is_ahead_of_pass(new_key)
  local owed_since = is_owed and math.min(turn_due(key), now)
  -- An account that has been called needs a record, or it would take the `last_success` of its new slot.
  local record = own and without_interval(own) or (join_state ~= NEW or is_owed) and read_record(key)
  local may_be_retried = is_owed or own and redis.call('ZSCORE', ns.failing, key) or own and not_before_of(own) > 0
  local owed = may_be_retried and string.format('%.0f,%.0f', owed_turn(key, record, join_state), step)
  return {leaves = {key = key, join_state = join_state}, joins = {key = new_key, join_state = record and SWEPT or NEW},
    had_record = own, record = record, owed_since = owed_since, owed = owed}
end

local function carry_history(change)
  local key, new_key, record = change.leaves.key, change.joins.key, change.record
  if change.had_record then next_in.cancel({key}) end
  rename_account(key, new_key)
  if not record then return end
  redis.call('HSET', ns.records, new_key, record)
  redis.call('ZADD', ns.irregular, 0, new_key)
  index_age(new_key)
  if change.owed then redis.call('HSET', ns.owed_turns, new_key, change.owed) end
  if change.had_record then redis.call('ZADD', ns.slow, 'XX', 'LT', next_turn(slot_of(new_key)) * args.tick, new_key) end
  if change.owed_since then redis.call('ZADD', ns.retry, 'NX', math.max(change.owed_since, not_before_of(record)), new_key) end
end

local function make_changes(changes)
  if not changes[1] then return end
  local leaving, joining = {}, {}
  for i, change in ipairs(changes) do leaving[i], joining[i] = change.leaves, change.joins end
  page_edits.take_out(leaving)
  page_edits.put_in(joining)
  for _, change in ipairs(changes) do carry_history(change) end
end

-- A call from before the account was last removed must have ended too, or its batch could take it for its own.
local function can_change(key, slot)
  return is_unleased(key) and not old_keys_in_use(token_of(key))[1] and schedules.turn_after(slot, step)
end

-- Gives each of these distinct members its slot in `slots`, now or once it can. Returns the tokens of those whose
--   schedule that changes.
local function reschedule(keys, slots, is_dry_run)
  local tokens, changes = {}, {}
  for i, waits_for in ipairs(get_many(ns.reschedules, keys)) do
    local key, slot = keys[i], slots[i]
    local is_other = slot ~= tonumber(waits_for or slot_of(key))
    if is_other then append(tokens, token_of(key)) end
    if is_other and not is_dry_run then
      if waits_for then redis.call('HDEL', ns.reschedules, key) end
      if slot ~= slot_of(key) then
        if can_change(key, slot) then append(changes, plan_change(key, slot)) else redis.call('HSET', ns.reschedules, key, slot) end
      end
    end
  end
  make_changes(changes)
  return tokens
end

-- Makes the waiting changes of some of these accounts. Returns whether more of them could be made.
local function apply_reschedules(keys)
  local tokens, changes, has_more = {}, {}, false
  for i, wanted in ipairs(get_many(ns.reschedules, keys)) do
    if wanted and can_change(keys[i], tonumber(wanted)) then
      has_more = #tokens == MOST_CHANGES
      if has_more then break end
      if redis.call('HDEL', ns.reschedules, keys[i]) == 1 then append(changes, plan_change(keys[i], tonumber(wanted))) end
      append(tokens, token_of(keys[i]))
    end
  end
  make_changes(changes)
  -- A sync or an export that is reading the pages may see such an account twice, or not at all.
  if is_leased('syncer') then call_in_chunks('SADD', touched, tokens) end
  log_move(args.fleet, args.fleet, tokens)
  return has_more
end
