-- Extends a batch's lease.
-- args: fleet, namespace, holder
-- Returns "go", "stop" if the batch is to start no more calls, or nil if the lease is lost.
-- include: limits/quota
-- include: fleets/batches
-- include: limits/breaker

if not redis.call('ZSCORE', ns.leases, args.holder) then return false end
extend_lease(ns.leases, args.holder)
set_field('progress', now)
local is_cut_off = breaker.is_open() and not (read_batch(args.holder) or {}).probe
return (is_paused() or is_on_hold() or is_cut_off) and 'stop' or 'go'
