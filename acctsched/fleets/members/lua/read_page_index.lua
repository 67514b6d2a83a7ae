-- Finds the pages that an edit touches.
-- args: fleet, namespace, has_schedules (as the caller knows the fleet), spans
--   (rows of slot, first token and how many index entries)
-- Returns a row for each span: its slot's sweep number, and the index entries. A span that begins after the
--   slot's last page gets that page.
-- include: fleets/pages

if schedules.are_used() and not args.has_schedules then refuse('changed') end
local found = {}
for i, span in ipairs(args.spans) do
  local slot = span[1]
  local entries = index_entries_from('[' .. slot_prefix(slot) .. span[2], slot, span[3])
  entries[1] = entries[1] or last_index_entry_of(slot)
  found[i] = {read_slot(slot).sweep, entries}
end
return found
