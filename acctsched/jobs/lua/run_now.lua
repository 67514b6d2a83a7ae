-- Opens a run outside the schedule. It waits for one in progress, and merges with one that waits.
-- args: nonce, name, version, lane, overlaps
-- Returns {sends}, or nil if the job has changed.
-- include: jobs/sending

local job = read_job(args.name)
if not job or job.version ~= args.version then return false end

local function first_waiting_run()
  for _, run in ipairs(open_runs(job.name)) do
    if not run.holder then return run end
  end
end

local run = first_waiting_run()
if run then
  run.turn, run.manual, run.expires = turn_of(run), true, nil
  if run.state == 'backing_off' then set_state(run, 'blocked') else runs:set(run.id, run) end
  stored.held_up:set(job.name, nil)
  unblock_runs(job.name)
else
  open_run(job, {queue = args.lane, due = now, manual = true, overlaps = args.overlaps or nil})
  if stored.ended:get(job.name) then stored.ended:set(job.name, NEVER) end
end
return commit(by_name({sends = sends_of_all_lanes()}))
