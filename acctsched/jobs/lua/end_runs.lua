-- Ends runs that no process will report on: those only sent, and those that cannot be delivered.
-- args: runs ({token, ticket, queue} each), error, task (if given, a run ends only when no live
--   worker has this task, and is otherwise sent again)
-- Returns {runs to publish}.
-- include: jobs/sending

local is_elsewhere = args.task and has_live_worker(args.task)
local reason = args.task and unknown_task_error(args.task) or args.error

for _, each in ipairs(args.runs) do
  local token, run = each[1], read_run(each[1])
  note_arrival(open_queue(each[3]), each[2])
  if run and not (args.task and (run.holder or is_elsewhere)) then
    local halted_at = redis.call('ZSCORE', jobs .. 'halted', run.name)
    record_outcome(run, reason and 'error' or 'sent', reason)
    -- Every later turn would end the same way.
    if args.task and is_current(run) and redis.call('ZSCORE', jobs .. 'due', read_job(run.name).member) then
      redis.call('ZADD', jobs .. 'halted', halted_at or now, run.name)
    end
    close_run(token, run)
  elseif run and not run.holder then
    run.sends = run.sends + 1
    send_again(token, run, now)
    -- At once a few times, in the hope of the right worker; after that, once a tick.
    if run.sends <= 8 then
      redis.call('ZREM', jobs .. 'resend', token)
      make_ready(token, run)
    end
  end
end
return {take_ready_everywhere()}
