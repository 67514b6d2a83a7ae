-- A swap replaces pages with those that the caller has merged in memory. `swap_of` in edits.py builds it:
-- slots (how each changes), old_entries (of the page index), old_pages (their ids), new (last key, size and
-- sweep of each new page), and schedules (of the slots that grow). `unchanged` may list more index entries that
-- must still be there. Where a fleet has schedules, each slot also lists the `tokens` that come or go.
-- In a swap that `is_reschedule` no account is leased, so no calls have to be kept apart.
-- include: fleets/snapshots
-- include: fleets/directory
-- include: fleets/sweep_numbers
-- exports: is_current, members_elsewhere, apply_swap

local function slots_of(edits)
  local slots = {}
  for i, edit in ipairs(edits) do slots[i] = string.format('%d', edit.slot) end
  return slots
end

-- Returns whether everything that the caller read is still the same.
local function is_current(swap)
  schedules.check(swap.schedules)
  local sweeps = sweep_numbers(slots_of(swap.slots))
  for i, edit in ipairs(swap.slots) do
    if sweeps[i] ~= edit.sweep then return false end
    if edit.is_empty and last_index_entry_of(edit.slot) then return false end
  end
  for _, score in ipairs(get_scores(ns.page_index, swap.unchanged or swap.old_entries)) do
    if not score then return false end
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

-- Adds each edit's `field` to its slot's count in `hash`, which keeps no count of 0. Returns the counts that changed.
local function add_to_counts(hash, edits, slots, field)
  local before, counts, written, deleted = nil, {}, {}, {}
  for i, edit in ipairs(edits) do
    if edit[field] ~= 0 then
      before = before or get_many(hash, slots)
      counts[i] = (before[i] or 0) + edit[field]
      if counts[i] > 0 then append(written, slots[i], string.format('%d', counts[i])) else append(deleted, slots[i]) end
    end
  end
  call_in_chunks('HSET', hash, written)
  call_in_chunks('HDEL', hash, deleted)
  return counts
end

-- A slot has a turn for as long as it has accounts.
local function update_slots(edits)
  local slots = slots_of(edits)
  local sizes, turns = add_to_counts(ns.sizes, edits, slots, 'growth'), get_scores(ns.turns, slots)
  add_to_counts(ns.new_counts, edits, slots, 'new')
  add_to_counts(ns.first_sweep_counts, edits, slots, 'first_sweep')
  local emptied = {}
  for i, edit in ipairs(edits) do
    if sizes[i] and sizes[i] <= 0 then
      append(emptied, slots[i])
      drop_slot_if_empty(edit.slot)
    elseif not turns[i] then
      schedules.plan_turn(edit.slot, next_turn(edit.slot))
    end
  end
  for _, set in ipairs({ns.turns, ns.coming_turns}) do call_in_chunks('ZREM', set, emptied) end
end

local function update_schedules(edits)
  local growth_from = {}
  for _, edit in ipairs(edits) do
    local first_slot = edit.slot - edit.slot % SLOTS_PER_SCHEDULE
    growth_from[first_slot] = (growth_from[first_slot] or 0) + edit.growth
  end
  for first_slot, growth in pairs(growth_from) do schedules.count(first_slot, growth) end
  for _, edit in ipairs(edits) do
    if edit.slot >= SLOTS_PER_SCHEDULE and edit.growth ~= 0 then
      local change = edit.growth > 0 and directory.add or directory.remove
      change(edit.tokens, edit.slot)
    end
  end
end

local function list_newcomers(edits)
  local spans = {}
  for _, edit in ipairs(edits) do
    if edit.span[1] and (edit.new > 0 or edit.growth == 0) then
      append(spans, '0', slot_prefix(edit.slot) .. edit.span[1] .. '\1' .. slot_prefix(edit.slot) .. edit.span[2])
    end
  end
  call_in_chunks('ZADD', ns.newcomers, spans)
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
  update_schedules(swap.slots)
  update_slots(swap.slots)
  if fleet.first_run == 'now' then list_newcomers(swap.slots) end
  local growth = 0
  for _, edit in ipairs(swap.slots) do growth = growth + edit.growth end
  set_field('accounts', number('accounts') + growth)

  if removed ~= '' then forget_removed(removed, swap.is_reset) end
  if swap.is_reschedule or redis.call('EXISTS', ns.leases) == 0 then return end
  for _, edit in ipairs(swap.slots) do
    if edit.tokens then keep_calls_apart(edit, had_schedules) end
  end
end
