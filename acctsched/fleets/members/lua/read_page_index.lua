-- Finds the pages that an edit touches.
-- args: fleet, namespace, has_schedules (as the caller knows the fleet), slots (in order), firsts (each slot's
--   first token), counts (how many of each slot's index entries are wanted, from that token's page on)
-- Returns {sweeps (each slot's sweep number), entries (of the page index, in order, and perhaps more than were
--   wanted), cut_short (the slots that may have later pages)}. A token after a slot's last page gets that page.
-- include: fleets/pages
-- include: fleets/sweep_numbers

-- A look-up for one slot takes as long as reading this many index entries in a row.
local ENTRIES_PER_LOOKUP = 8

if schedules.are_used() and not args.has_schedules then refuse('changed') end
local slots, entries, cut_short = args.slots, {}, {}
local from, to = '[' .. slot_prefix(slots[1]), '(' .. slot_prefix(slots[#slots] + 1)
if redis.call('ZLEXCOUNT', ns.page_index, from, to) <= ENTRIES_PER_LOOKUP * #slots then
  entries = redis.call('ZRANGEBYLEX', ns.page_index, from, to)
else
  for i, slot in ipairs(slots) do
    local found = index_entries_from('[' .. slot_prefix(slot) .. args.firsts[i], slot, args.counts[i])
    if #found == args.counts[i] then append(cut_short, slot) end
    found[1] = found[1] or last_index_entry_of(slot)
    for _, member in ipairs(found) do append(entries, member) end
  end
end
return by_name({sweeps = sweep_numbers(slots), entries = entries, cut_short = cut_short})
