-- args: fleet, slots
-- Returns, for each slot, {sweep number, when that began, when the last finished one began,
--   next turn, 1 if a sweep is open, the turn that it is for}.
-- include: fleet

local states = {}
for i, slot in ipairs(args.slots) do
  local state = read_slot(slot)
  states[i] = {state.sweep, state.began or false, state.shared or false,
    tonumber(redis.call('ZSCORE', space .. 'turns', slot) or next_turn(slot)),
    redis.call('ZSCORE', space .. 'sweeps', slot) and 1 or 0,
    tonumber(redis.call('ZSCORE', space .. 'sweeps', slot) or 0)}
end
return states
