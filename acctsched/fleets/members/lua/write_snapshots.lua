-- args: fleet, namespace, snapshots (by home key)
-- include: fleets/snapshots
-- include: fleets/directory

-- A backup made while work went on can have the snapshot of an account that it does not list.
local snapshots = {}
for home_key, snapshot in pairs(args.snapshots) do
  local key = locate(home_key)
  if snapshot.cursor or join_state_of(key, 0) then snapshots[key] = snapshot end
end
write_snapshots(snapshots)
