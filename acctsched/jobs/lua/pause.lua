-- Pauses or resumes a job.
-- args: name, paused
-- Returns {alarm}, or nil if there is no such job.
-- include: jobs/runs

local job = read_job(args.name)
if not job then return false end
local state = read_state(job.name)
state.paused = args.paused or nil
write_state(job.name, state)
if args.paused then return commit(by_name({alarm = false})) end

unblock_runs(job.name)
local was_due = stored.due:get(job.member) == 'inf'
if was_due then stored.due:set(job.member, to_score(now)) end
return commit(by_name({alarm = (was_due or changed_lanes[1] or listeners.has(job.name)) and book_alarm(now) or false}))
