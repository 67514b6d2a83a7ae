-- An edit may touch a hundred slots, and must know how many sweeps each has had.
-- include: fleets/fleet
-- exports: sweep_numbers

-- Returns the `sweep` of `read_slot` for many slots, with one command.
local function sweep_numbers(slots)
  local sweeps = get_many(ns.slots, slots)
  for i, state in ipairs(sweeps) do sweeps[i] = state and tonumber(string.match(state, '^(%d+),%d*,%d*$') or '') or 0 end
  return sweeps
end
