-- Finds the pages that an edit touches.
-- args: fleet, space, spans ({slot, first token, how many fences} each)
-- Returns {sweep number, fences} for each span. Past a slot's end, its last fence stands in.
-- include: fleets/pages

local found = {}
for i, span in ipairs(args.spans) do
  local slot = span[1]
  local fences = fences_from('[' .. slot_prefix(slot) .. span[2], slot, span[3])
  if not fences[1] then
    fences = redis.call('ZREVRANGEBYLEX', space .. 'fences', '(' .. slot_prefix(slot + 1),
      '[' .. slot_prefix(slot), 'LIMIT', 0, 1)
  end
  found[i] = {read_slot(slot).sweep, fences}
end
return found
