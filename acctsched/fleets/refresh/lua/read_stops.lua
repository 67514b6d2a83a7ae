-- Finds out whether running calls should stop.
-- args: fleet, namespace, and to ask about some of a batch's accounts, its holder and their keys
-- Returns the fields of Stops in stops.py.
-- include: fleets/batches

local batch = args.holder and read_batch(args.holder)
local withdrawn = {}
for _, key in ipairs(args.keys) do
  if not (batch and still_owns(batch, key)) or redis.call('HEXISTS', ns.parked, key) == 1 then
    append(withdrawn, key)
  end
end
return by_name({is_paused = is_paused() and 1 or 0, changes = number('removals') + number('parks'),
  withdrawn = withdrawn})
