-- Opens a run outside the schedule. It waits for one in progress, and merges with one that waits.
-- args: nonce, name, version, queue, overlaps
-- Returns {sends}, or nil if the job has changed.
-- include: jobs/sending

local job = read_job(args.name)
if not job or job.version ~= args.version then return false end

local merged = false
for _, run_id in ipairs(open_runs(job.name)) do
  local run = read_run(run_id)
  if run and not run.holder and not merged then
    merged, run.manual = true, true
    if run.backs_off then redis.call('ZREM', jobs.resend, run_id) end
    run.backs_off = nil
    write_run(run_id, run)
    unblock_runs(open_runs(job.name))
  end
end
if not merged then
  open_run(job, {queue = args.queue, due = now, manual = true, overlaps = args.overlaps or nil})
  redis.call('ZADD', jobs.ended, 'XX', NEVER, job.name)
end
return by_name({sends = take_ready_everywhere()})
