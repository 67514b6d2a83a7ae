-- args: fleet, space, holder
-- Returns 1, or nil if the lease is lost.
-- include: fleet
-- include: leases

if not redis.call('ZSCORE', space .. 'leases', args.holder) then return false end
extend_lease(space .. 'leases', args.holder)
return 1
