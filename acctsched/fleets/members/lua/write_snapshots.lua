-- args: fleet, namespace, snapshots
-- include: fleets/snapshots

-- A backup made while work went on can have the snapshot of an account that it does not list.
for key, snapshot in pairs(args.snapshots) do
  if not snapshot.cursor and not join_state_of(key, 0) then args.snapshots[key] = nil end
end
write_snapshots(args.snapshots)
