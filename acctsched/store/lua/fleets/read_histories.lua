-- args: fleet, space, keys
-- Returns each one's history, with only the record that it has of its own.
-- include: transfer

local histories = {}
for i, key in ipairs(args.keys) do histories[i] = read_history(key, redis.call('HGET', space .. 'records', key)) end
return histories
