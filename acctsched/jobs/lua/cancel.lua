-- args: name
-- Returns 1, or nil if there is no such job.
-- include: jobs/runs

local job = read_job(args.name)
if not job then return false end
drop_waiting_runs(job.name)
delete_job(job)
return commit(1)
