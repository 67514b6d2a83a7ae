-- For a restore.
-- args: fleet, space, slots ({slot, next turn, shared last success or nothing} each)
-- include: fleets/fleet

for _, each in ipairs(args.slots) do
  redis.call('ZADD', space .. 'turns', 'XX', each[2], each[1])
  write_slot(each[1], {sweep = 0, began = each[3], shared = each[3]})
end
