-- args: fleet, space, histories
-- include: fleets/snapshots

-- A backup made while work went on can have the history of an account that it does not list.
for key, history in pairs(args.histories) do
  if not history.cursor and not mark_of(key, 0) then args.histories[key] = nil end
end
write_histories(args.histories)
