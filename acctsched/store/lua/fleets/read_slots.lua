-- args: fleet, slots
-- Returns, for each slot, {when its last finished sweep began, next turn, whether it is being swept}.
-- include: fleet

local states = {}
for i, slot in ipairs(args.slots) do
  states[i] = {read_slot(slot).shared or false,
    tonumber(redis.call('ZSCORE', space .. 'turns', slot) or next_turn(slot)),
    redis.call('ZSCORE', space .. 'sweeps', slot) and 1 or 0}
end
return states
