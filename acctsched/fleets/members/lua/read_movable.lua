-- args: fleet, namespace, keys
-- Returns for each: "absent", "stuck", "leased" or "free".
-- include: fleets/records

local states = {}
for i, key in ipairs(args.keys) do
  states[i] = not join_state_of(key, 0) and 'absent' or redis.call('SISMEMBER', ns.stuck, key) == 1 and 'stuck'
    or is_unleased(key) and 'free' or 'leased'
end
return states
