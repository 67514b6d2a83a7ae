-- Sets the turns and times of a fleet's slots, for a restore.
-- args: fleet, namespace, slots (rows of slot, next turn and, if it has one, shared last success)
-- include: fleets/fleet

for _, each in ipairs(args.slots) do
  redis.call('ZADD', ns.turns, 'XX', each[2], each[1])
  write_slot(each[1], {sweep = 0, began = each[3], shared = each[3]})
end
