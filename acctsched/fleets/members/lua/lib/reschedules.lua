-- A change of schedule gives an account another slot, and so another key. A batch knows its accounts by key,
-- so the change of a leased account waits in ns.reschedules until its lease has ended.
-- include: fleets/swaps
-- include: fleets/accounts
-- include: fleets/move_log
-- exports: reschedule, apply_reschedules

-- Each change rewrites two pages, so this many keep a script within a few milliseconds.
local MOST_CHANGES = 40
local PAGE_BYTES = 4080

local function last_token_of(text)
  local at = #text - 1
  while string.byte(text, at) ~= 1 do at = at - 1 end
  return string.sub(text, at + 1, -2)
end

-- Replaces the page of the index entry `member`, if any, with `text`. `edit` is as in a swap.
local function replace_page(member, text, sweep, edit)
  local old = member and parse_index_entry(member)
  local texts, sizes = {text ~= '' and text or nil}, {(old and old.size or 0) + edit.growth}
  if #text > PAGE_BYTES then
    local middle = string.find(text, '\1', math.floor(#text / 2), true)
    texts = {string.sub(text, 1, middle - 1), string.sub(text, middle)}
    local in_first = select(2, string.gsub(texts[1], '\1', ''))
    sizes = {in_first, sizes[1] - in_first}
  end
  local new = {}
  for i, each in ipairs(texts) do new[i] = {slot_prefix(edit.slot) .. last_token_of(each), sizes[i], sweep} end
  apply_swap({slots = {edit}, old_entries = {member}, old_pages = {old and old.page_id}, new = new,
    is_reschedule = true}, texts, 0, '')
end

local function edit_of(key, growth, join_state)
  local token = token_of(key)
  return {slot = slot_of(key), growth = growth, tokens = {token}, span = {token, token},
    new = join_state == NEW and growth or 0, first_sweep = join_state == FIRST_SWEEP and growth or 0}
end

local function take_from_page(key, join_state)
  local member = index_entries_from('[' .. key, slot_of(key), 1)[1]
  local entry = parse_index_entry(member)
  local page = read_page(entry)
  local first, last = string.find(page, '\1' .. token_of(key), 1, true)
  replace_page(member, string.sub(page, 1, first - 1) .. string.sub(page, last + 2), entry.sweep, edit_of(key, -1, join_state))
end

local function put_in_page(key, join_state)
  local slot, token = slot_of(key), token_of(key)
  local member = index_entries_from('[' .. key, slot, 1)[1] or last_index_entry_of(slot)
  local entry, sweep = member and parse_index_entry(member), read_slot(slot).sweep
  local page = entry and with_join_states_after(read_page(entry), sweep - entry.sweep) or ''
  local at = position_after(page, token)
  local text = string.sub(page, 1, at - 1) .. '\1' .. token .. string.char(join_state) .. string.sub(page, at)
  replace_page(member, text, sweep, edit_of(key, 1, join_state))
end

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

local function change_slot(key, slot)
  local new_key, own = slot_prefix(slot) .. token_of(key), own_record(key)
  local join_state = join_state_of(key, read_slot(slot_of(key)).sweep)
  -- An account whose turn has come, or that would miss a `refresh_all`, must still get that call.
  local is_owed = has_turn_come(key) or is_ahead_of_pass(key) and not is_ahead_of_pass(new_key)
  -- An account that has been called needs a record, or it would take the `last_success` of its new slot.
  local record = own and without_interval(own) or (join_state ~= NEW or is_owed) and read_record(key)
  local may_be_retried = is_owed or own and redis.call('ZSCORE', ns.failing, key) or own and not_before_of(own) > 0
  local owed = may_be_retried and string.format('%.0f,%.0f', owed_turn(key, record, join_state), step)
  take_from_page(key, join_state)
  put_in_page(new_key, record and SWEPT or NEW)
  if own then next_in.cancel({key}) end
  rename_account(key, new_key)
  if not record then return end
  redis.call('HSET', ns.records, new_key, record)
  redis.call('ZADD', ns.irregular, 0, new_key)
  index_age(new_key)
  if owed then redis.call('HSET', ns.owed_turns, new_key, owed) end
  if own then redis.call('ZADD', ns.slow, 'XX', 'LT', next_turn(slot) * args.tick, new_key) end
  if is_owed then redis.call('ZADD', ns.retry, 'NX', math.max(now, not_before_of(record)), new_key) end
end

-- A call from before the account was last removed must have ended too, or its batch could take it for its own.
local function can_change(key, slot)
  return is_unleased(key) and not old_keys_in_use(token_of(key))[1] and schedules.turn_after(slot, step)
end

-- Gives a member the slot `slot`, now or once it can. Returns whether that changes its schedule.
local function reschedule(key, slot, is_dry_run)
  if slot == tonumber(redis.call('HGET', ns.reschedules, key) or slot_of(key)) then return false end
  if is_dry_run then return true end
  redis.call('HDEL', ns.reschedules, key)
  if slot == slot_of(key) then return true end
  if can_change(key, slot) then change_slot(key, slot) else redis.call('HSET', ns.reschedules, key, slot) end
  return true
end

-- Makes the waiting changes of some of these accounts. Returns whether more of them could be made.
local function apply_reschedules(keys)
  local tokens, has_more = {}, false
  for i, wanted in ipairs(get_many(ns.reschedules, keys)) do
    if wanted and can_change(keys[i], tonumber(wanted)) then
      has_more = #tokens == MOST_CHANGES
      if has_more then break end
      if redis.call('HDEL', ns.reschedules, keys[i]) == 1 then change_slot(keys[i], tonumber(wanted)) end
      append(tokens, token_of(keys[i]))
    end
  end
  -- A sync or an export that is reading the pages may see such an account twice, or not at all.
  if is_leased('syncer') then call_in_chunks('SADD', touched, tokens) end
  log_move(args.fleet, args.fleet, tokens)
  return has_more
end
