-- args: fleet, namespace, keys
-- Returns a row for each key, with the fields of AccountSnapshot in order. A regular account has no record.
-- include: fleets/snapshots

local snapshots = {}
for i, key in ipairs(args.keys) do
  local found = read_snapshot(key, own_record(key))
  snapshots[i] = {found.record, found.parked, found.cause, found.due, found.cursor, found.began, found.failing_since,
    found.next_in, found.backs_off, found.owed_turn, found.requested}
end
return snapshots
