-- Sets the turns and times of a fleet's slots, for a copy.
-- args: fleet, namespace, slots (rows of slot, next turn and, if it has one, shared last success)
-- include: fleets/schedules

for _, each in ipairs(args.slots) do
  if redis.call('ZSCORE', ns.turns, each[1]) then schedules.plan_turn(each[1], each[2]) end
  write_slot(each[1], {sweep = 0, began = each[3], shared = each[3]})
end
