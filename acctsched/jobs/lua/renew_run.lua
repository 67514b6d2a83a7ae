-- args: token, holder
-- Returns 1, or nil if the lease is lost.
-- include: jobs/runs

local run = read_run(args.token)
if not run or run.holder ~= args.holder then return false end
extend_lease(jobs .. 'leases', args.token)
return 1
