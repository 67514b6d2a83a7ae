-- args: run_id, holder
-- Returns 1, or nil if the lease is lost.
-- include: jobs/runs

local run = read_run(args.run_id)
if not run or run.holder ~= args.holder then return false end
extend_lease(jobs.leases, args.run_id)
return 1
