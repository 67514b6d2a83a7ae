-- Ends runs that no process will report on: those only sent, and those that cannot be delivered.
-- args: runs (rows of run id, ticket and queue), error, task (if given, a run ends only when no live
--   worker has this task, and is otherwise sent again)
-- Returns the runs to publish.
-- include: jobs/sending

local is_elsewhere = args.task and has_live_worker(args.task)
local reason = args.task and unknown_task_error(args.task) or args.error

for _, each in ipairs(args.runs) do
  local run_id, run = each[1], read_run(each[1])
  note_arrival(open_queue(each[3]), each[2])
  if run and not (args.task and (run.holder or is_elsewhere)) then
    local halted_at = redis.call('ZSCORE', jobs.halted, run.name)
    record_outcome(run, reason and 'error' or 'sent', reason)
    -- The job is halted, because each of its later turns would end the same way.
    if args.task and is_current(run) and redis.call('ZSCORE', jobs.due, read_job(run.name).member) then
      redis.call('ZADD', jobs.halted, halted_at or now, run.name)
    end
    close_run(run_id, run)
  elseif run and not run.holder then
    run.sends = run.sends + 1
    schedule_resend(run_id, run, now)
    -- The first few times it is sent again at once, in the hope of the right worker. After that it waits for
    -- a tick.
    if run.sends <= 8 then
      redis.call('ZREM', jobs.resend, run_id)
      make_ready(run_id, run)
    end
  end
end
return take_ready_everywhere()
