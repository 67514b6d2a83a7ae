-- args: fleet, space, keys
-- Returns for each: "absent", "stuck", "held" (by a batch) or "free".
-- include: fleets/records

local states = {}
for i, key in ipairs(args.keys) do
  states[i] = not mark_of(key, 0) and 'absent' or redis.call('SISMEMBER', space .. 'stuck', key) == 1 and 'stuck'
    or is_free(key) and 'free' or 'held'
end
return states
