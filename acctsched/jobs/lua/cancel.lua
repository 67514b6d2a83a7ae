-- Deletes a job, its history and its waiting runs.
-- args: name
-- Returns 1, or nil if there is no such job.
-- include: jobs/runs

if not read_job(args.name) then return false end
drop_waiting_runs(args.name)
delete_job(args.name)
return commit(1)
