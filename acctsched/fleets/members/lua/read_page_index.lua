-- Finds the pages that an edit touches.
-- args: fleet, namespace, spans (rows of slot, first token and how many index entries)
-- Returns a row for each span: its slot's sweep number, and the index entries. A span that begins after the
--   slot's last page gets that page.
-- include: fleets/pages

local found = {}
for i, span in ipairs(args.spans) do
  local slot = span[1]
  local entries = index_entries_from('[' .. slot_prefix(slot) .. span[2], slot, span[3])
  if not entries[1] then
    entries = redis.call('ZREVRANGEBYLEX', ns.page_index, '(' .. slot_prefix(slot + 1),
      '[' .. slot_prefix(slot), 'LIMIT', 0, 1)
  end
  found[i] = {read_slot(slot).sweep, entries}
end
return found
