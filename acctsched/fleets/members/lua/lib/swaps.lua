-- A swap replaces pages with those that the caller has merged in memory. `swap_of` in edits.py builds it:
-- slots (how each changes), old_entries (of the page index), old_pages (their ids), and new (last key, size
-- and sweep of each new page). `unchanged` may list more index entries that must still be there.
-- include: fleets/snapshots
-- exports: is_current, apply_swap

-- Returns whether everything that the caller read is still the same.
local function is_current(swap)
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

-- The texts of the new pages follow ARGV[texts_after]. `removed` has the keys that leave, joined by \1.
local function apply_swap(swap, texts_after, removed)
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
    append(pages, page_id, ARGV[texts_after + i])
  end
  call_in_chunks('ZADD', ns.page_index, entries)
  call_in_chunks('HSET', ns.pages, pages)
  set_field('last_page', last_page + #swap.new)

  local growth = 0
  for _, edit in ipairs(swap.slots) do
    if redis.call('HINCRBY', ns.sizes, edit.slot, edit.growth) > 0 then
      redis.call('ZADD', ns.turns, 'NX', next_turn(edit.slot), edit.slot)
    else
      redis.call('HDEL', ns.sizes, edit.slot)
      redis.call('ZREM', ns.turns, edit.slot)
    end
    for counts, change in pairs({[ns.new_counts] = edit.new, [ns.first_sweep_counts] = edit.first_sweep}) do
      if change ~= 0 and redis.call('HINCRBY', counts, edit.slot, change) <= 0 then
        redis.call('HDEL', counts, edit.slot)
      end
    end
    growth = growth + edit.growth
  end
  set_field('accounts', number('accounts') + growth)

  if removed == '' then return end
  set_field('removals', number('removals') + 1)
  if redis.call('EXISTS', ns.irregular, ns.requested, cursors) > 0 then
    local keys = {}
    for key in string.gmatch(removed, '[^\1]+') do append(keys, key) end
    forget_accounts(keys)
  end
end
