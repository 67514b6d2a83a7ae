-- args: fleet, slots
-- Returns a row for each slot, with the fields of SlotState in order.
-- include: fleets/schedules

local turns = redis.call('ZMSCORE', ns.turns, unpack(args.slots))
local sweeps = redis.call('ZMSCORE', ns.sweeps, unpack(args.slots))
local states = {}
for i, slot in ipairs(args.slots) do
  local state = read_slot(slot)
  states[i] = {state.sweep, state.began or false, state.shared or false,
    tonumber(turns[i] or next_turn(slot)), sweeps[i] and 1 or 0, tonumber(sweeps[i] or 0)}
end
return states
