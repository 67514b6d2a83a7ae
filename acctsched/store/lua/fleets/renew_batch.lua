-- args: fleet, space, holder
-- Returns 1, 2 if the batch is to start no more calls, or nil if the lease is lost.
-- include: quota
-- include: leases

if not redis.call('ZSCORE', space .. 'leases', args.holder) then return false end
extend_lease(space .. 'leases', args.holder)
return (is_paused() or provider.number('hold_until') > now or number('allowance') == 1) and 2 or 1
