-- Begins, renews or ends the fleet's one sync.
-- args: fleet, holder, action (begin, renew or end)
-- Returns 1, or nil if another holds the lease or this one has lost it.
-- include: fleets/fleet

if args.action == 'begin' then
  if is_leased('syncer') then return false end
elseif fleet.syncer ~= args.holder or (args.action == 'renew' and not is_leased('syncer')) then
  return false
end
if args.action == 'end' then
  fleet_hash.delete('syncer', 'syncer_until')
else
  lease_to('syncer', args.holder)
end
if args.action ~= 'renew' then redis.call('UNLINK', touched) end
return 1
