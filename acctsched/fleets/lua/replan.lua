-- Plans again what was planned while the clock was far ahead, in the parts that the caller gives.
-- args: fleet, namespace, and one of: begins; slots; keys (the home keys of accounts that have called next_in); ends
-- include: fleets/records

if args.begins then
  redis.call('ZUNIONSTORE', ns.reviews, 1, ns.reviews, 'WEIGHTS', 0)
  redis.call('UNLINK', ns.slow)
end
for _, slot in ipairs(args.slots or {}) do
  redis.call('ZADD', ns.turns, 'XX', 'LT', next_turn(slot), slot)
  redis.call('ZADD', ns.coming_turns, 'XX', next_turn(slot), slot)
end
for _, home_key in ipairs(args.keys or {}) do
  local key = locate(home_key)
  if last_success_of(next_in.read_record(key)) > now then give_own_record(key) end
end
if args.ends then set_field('planned_in', step) end
