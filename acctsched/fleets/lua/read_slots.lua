-- args: fleet, slots
-- Returns, for each slot, {sweep number, when that began, when the last finished one began,
--   next turn, 1 if a sweep is open, the turn that it is for}.
-- include: fleets/fleet

local turns = redis.call('ZMSCORE', space .. 'turns', unpack(args.slots))
local sweeps = redis.call('ZMSCORE', space .. 'sweeps', unpack(args.slots))
local states = {}
for i, slot in ipairs(args.slots) do
  local state = read_slot(slot)
  states[i] = {state.sweep, state.began or false, state.shared or false,
    tonumber(turns[i] or next_turn(slot)), sweeps[i] and 1 or 0, tonumber(sweeps[i] or 0)}
end
return states
