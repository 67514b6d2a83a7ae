-- args: lane, holder, run_id
-- Returns 1, or nil if the lease is lost.
-- include: jobs/lanes

if (runs:get(args.run_id) or {}).holder ~= args.holder then return false end
extend_lease(jobs.leases, args.run_id)
note_holder(open_lane(args.lane), args.holder, true)
return 1
