-- Makes the changes of schedule that have waited for their accounts' leases to end.
-- args: fleet, namespace, keys, copier (the holder of the copy's lease, if that is the caller)
-- Returns 1 if it should be run again for these keys.
-- include: fleets/reschedules

if not args.copier or fleet.copier ~= args.copier then refuse_during_copy() end
return apply_reschedules(args.keys)
