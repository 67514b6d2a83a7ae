-- A change of schedule gives an account another slot, and so another key. A batch knows its accounts by key,
-- so the change of a leased account waits in ns.reschedules until its lease has ended.
-- include: fleets/swaps
-- include: fleets/accounts
-- include: fleets/move_log
-- exports: reschedule, apply_reschedules

-- Each change rewrites two pages, so this many keep a script within a few milliseconds.
local MOST_CHANGES = 40
local PAGE_BYTES, LONGEST_ENTRY = 4080, 520

local function last_token_of(text) return string.match(string.sub(text, -LONGEST_ENTRY), '^.*\1(.*).$') end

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
  apply_swap({slots = {edit}, old_entries = {member}, old_pages = {old and old.page_id}, new = new}, texts, 0, '')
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

local function is_owed_a_call(key)
  local slot = slot_of(key)
  local has_turn = turn_due(key) <= now and redis.call('ZSCORE', ns.slow, key) == false
  return has_turn or is_within(ns.pending_ranges, key) or fleet.pass_from and slot >= number('pass_from')
end

local function change_slot(key, slot)
  local new_key = slot_prefix(slot) .. token_of(key)
  local join_state = join_state_of(key, read_slot(slot_of(key)).sweep)
  local is_untouched = join_state == NEW and not own_record(key)
  local due = not is_untouched and is_owed_a_call(key) and now
  -- The account's `last_success` must not become that of its new slot.
  local record = not is_untouched and give_own_record(key)
  take_from_page(key, join_state)
  put_in_page(new_key, is_untouched and NEW or SWEPT)
  rename_account(key, new_key)
  if not record then return end
  redis.call('HSET', ns.records, new_key, without_interval(record))
  redis.call('ZADD', ns.slow, 'XX', 'LT', next_turn(slot) * args.tick, new_key)
  -- The old slot's turn had come, so the account still gets that call.
  if due then redis.call('ZADD', ns.retry, 'NX', math.max(due, not_before_of(record)), new_key) end
  index_age(new_key)
end

local function can_change(key, slot) return is_unleased(key) and schedules.turn_after(slot, step) end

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
