-- Returns when an account's own turn is, which may be that of an open sweep.
-- include: fleets/records
-- exports: turn_due

local function turn_due(key)
  local slot = slot_of(key)
  if next_in.has(key) then return (redis.call('ZSCORE', ns.next_in_turns, key) or step) * args.tick end
  local due = tonumber(redis.call('ZSCORE', ns.turns, slot) or next_turn(slot)) * args.tick
  if is_within(ns.pending_ranges, key) and join_state_of(key, read_slot(slot).sweep) ~= NEW then
    due = math.min(due, tonumber(redis.call('ZSCORE', ns.sweeps, slot) or step) * args.tick)
  end
  return due
end
