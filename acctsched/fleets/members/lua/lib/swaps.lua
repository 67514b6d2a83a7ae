-- A swap replaces pages with those that the caller has merged in memory. `swap_of` in edits.py builds it:
-- slots (how each changes), old_entries (of the page index), old_pages (their ids), new (last key, size and
-- sweep of each new page), and schedules (of the slots that grow). `unchanged` may list more index entries that
-- must still be there. Where a fleet has schedules, each slot also lists the `tokens` that come or go.
-- include: fleets/snapshots
-- include: fleets/directory
-- exports: is_current, members_elsewhere, apply_swap

-- Returns whether everything that the caller read is still the same.
local function is_current(swap)
  schedules.check(swap.schedules)
  for _, edit in ipairs(swap.slots) do
    if read_slot(edit.slot).sweep ~= edit.sweep then return false end
    if edit.is_empty and index_entries_from('[' .. slot_prefix(edit.slot), edit.slot, 1)[1] then return false end
  end
  local entries = swap.unchanged or swap.old_entries
  if entries[1] then
    for _, score in ipairs(redis.call('ZMSCORE', ns.page_index, unpack(entries))) do
      if not score then return false end
    end
  end
  return true
end

-- Returns the tokens that the swap would add, but that are members on another schedule.
local function members_elsewhere(swap)
  local found, any_at_home = {}, number('accounts') > number('scheduled')
  for _, edit in ipairs(swap.slots) do
    for i, token in ipairs(edit.growth > 0 and edit.tokens or {}) do
      local is_at_home = any_at_home and edit.homes and join_state_of(slot_prefix(edit.homes[i]) .. token, 0)
      if is_at_home or directory.slot_of(token) then append(found, token) end
    end
  end
  return found
end

local function note_departure(key)
  if is_unleased(key) then return end
  local keys = old_keys_in_use(token_of(key))
  append(keys, key)
  redis.call('HSET', ns.departed, token_of(key), table.concat(keys, '\1'))
end

-- A removed account's call may go on under its old key. If the account comes back on another schedule, no lease
-- covers its new key, so it must wait until that call has timed out. It then gets a call for any that it missed.
local function wait_for_old_calls(key)
  for _, old_key in ipairs(old_keys_in_use(token_of(key))) do
    if old_key ~= key then
      local ends = now + number('timeout') + args.lease
      set_field('moved_calls_end', ends)
      redis.call('HSET', ns.records, key, with_not_before(give_own_record(key), ends))
      return redis.call('ZADD', ns.retry, ends, key)
    end
  end
end

local function keep_calls_apart(edit, had_schedules)
  local key_start = slot_prefix(edit.slot)
  -- Departures are noted only once a fleet has schedules. Until then, every account was at its home key.
  for i, home in ipairs(not had_schedules and number('removals') > 0 and edit.homes or {}) do
    note_departure(slot_prefix(home) .. edit.tokens[i])
  end
  if edit.growth >= 0 and redis.call('EXISTS', ns.departed) == 0 then return end
  local note = edit.growth < 0 and note_departure or wait_for_old_calls
  for _, token in ipairs(edit.tokens) do note(key_start .. token) end
end

local function apply_to_slot(edit)
  local slot = edit.slot
  schedules.count(slot, edit.growth)
  if schedules.number_of(slot) > 0 and edit.growth ~= 0 then
    local change = edit.growth > 0 and directory.add or directory.remove
    change(edit.tokens, slot)
  end
  if redis.call('HINCRBY', ns.sizes, slot, edit.growth) <= 0 then
    redis.call('HDEL', ns.sizes, slot)
    for _, set in ipairs({ns.turns, ns.coming_turns}) do redis.call('ZREM', set, slot) end
    drop_slot_if_empty(slot)
  elseif not redis.call('ZSCORE', ns.turns, slot) then
    schedules.plan_turn(slot, next_turn(slot))
  end
  for counts, change in pairs({[ns.new_counts] = edit.new, [ns.first_sweep_counts] = edit.first_sweep}) do
    if change ~= 0 and redis.call('HINCRBY', counts, slot, change) <= 0 then redis.call('HDEL', counts, slot) end
  end
  if fleet.first_run == 'now' and edit.span[1] and (edit.new > 0 or edit.growth == 0) then
    redis.call('ZADD', ns.newcomers, 0, slot_prefix(slot) .. edit.span[1] .. '\1' .. slot_prefix(slot) .. edit.span[2])
  end
end

local function forget_removed(removed, is_reset)
  set_field('removals', number('removals') + 1)
  if redis.call('EXISTS', ns.irregular, ns.requested, ns.next_in, ns.first_runs, ns.reschedules, cursors) == 0 then return end
  local keys = {}
  for key in string.gmatch(removed, '[^\1]+') do append(keys, key) end
  forget_accounts(keys, is_reset)
end

-- The texts of the new pages follow texts[texts_after]. `removed` has the keys that leave or, if the swap
--   `is_reset`, that become new again. They are joined by \1.
local function apply_swap(swap, texts, texts_after, removed)
  local last_page = number('last_page')
  -- A full Redis refuses a script only if its first write takes memory. So an addition begins with such a
  -- write, and is refused whole, while a removal begins with a deletion, and goes through.
  if removed == '' then set_field('last_page', last_page) end
  call_in_chunks('ZREM', ns.page_index, swap.old_entries)
  call_in_chunks('HDEL', ns.pages, swap.old_pages)

  local entries, pages = {}, {}
  for i, page in ipairs(swap.new) do
    local page_id = string.format('%d', last_page + i)
    append(entries, '0', string.format('%s\1%s\1%d\1%d', page[1], page_id, page[2], page[3]))
    append(pages, page_id, texts[texts_after + i])
  end
  call_in_chunks('ZADD', ns.page_index, entries)
  call_in_chunks('HSET', ns.pages, pages)
  set_field('last_page', last_page + #swap.new)

  local had_schedules = schedules.are_used()
  schedules.register(swap.schedules)
  local growth = 0
  for _, edit in ipairs(swap.slots) do
    apply_to_slot(edit)
    growth = growth + edit.growth
  end
  set_field('accounts', number('accounts') + growth)

  if removed ~= '' then forget_removed(removed, swap.is_reset) end
  if swap.is_reschedule or redis.call('EXISTS', ns.leases) == 0 then return end
  for _, edit in ipairs(swap.slots) do
    if edit.tokens then keep_calls_apart(edit, had_schedules) end
  end
end
