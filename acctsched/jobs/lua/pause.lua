-- args: name, paused
-- Returns {alarm to send}, or nil if there is no such job.
-- include: jobs/runs

local job = read_job(args.name)
if not job then return false end
local state = read_state(job.name)
state.paused = args.paused or nil
write_state(job.name, state)
if args.paused then return {false} end

local held = open_runs(job.name)
release_held_runs(held)
local was_due = redis.call('ZSCORE', jobs .. 'due', job.member) == 'inf'
if was_due then redis.call('ZADD', jobs .. 'due', to_score(now), job.member) end
return {(was_due or held[1]) and book_alarm(now) or false}
