-- args: fleet, space, keys
-- Returns each one's history, as a list, with only the record that it has of its own.
-- include: fleets/snapshots

local histories = {}
for i, key in ipairs(args.keys) do
  local found = read_history(key, redis.call('HGET', space .. 'records', key))
  histories[i] = {found.record, found.parked, found.cause, found.due, found.cursor, found.began}
end
return histories
