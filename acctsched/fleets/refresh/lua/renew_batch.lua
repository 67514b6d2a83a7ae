-- args: fleet, space, holder
-- Returns 1, 2 if the batch is to start no more calls, or nil if the lease is lost.
-- include: limits/quota
-- include: fleets/batches
-- include: limits/breaker

if not redis.call('ZSCORE', space .. 'leases', args.holder) then return false end
extend_lease(space .. 'leases', args.holder)
set_field('progress', now)
local is_cut_off = breaker_is_open() and not (read_batch(args.holder) or {}).probe
return (is_paused() or provider.number('hold_until') > now or is_cut_off) and 2 or 1
