-- Pauses or resumes a job.
-- args: name, paused
-- Returns {alarm}, or nil if there is no such job.
-- include: jobs/runs

local job = read_job(args.name)
if not job then return false end
local state = read_state(job.name)
state.paused = args.paused or nil
write_state(job.name, state)
if args.paused then return by_name({alarm = false}) end

local blocked = open_runs(job.name)
unblock_runs(blocked)
local was_due = redis.call('ZSCORE', jobs.due, job.member) == 'inf'
if was_due then redis.call('ZADD', jobs.due, to_score(now), job.member) end
return by_name({alarm = (was_due or blocked[1]) and book_alarm(now) or false})
