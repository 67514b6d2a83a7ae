-- Records how a run ended.
-- args: run_id, holder, outcome, error, at, retries, worker. The outcome is one of:
--   done, or error: `at` is when to try again, if at all
--   stuck: it has timed out, and its body goes on in the process `worker`
--   again: Celery retries it `at`, with the count `retries`
--   interrupted: its process is told to exit
-- Returns {sends}, or nil if the lease is lost.
-- include: jobs/sending

local run = read_run(args.run_id)
if not run or run.holder ~= args.holder then return false end
extend_lease(jobs.leases, args.run_id)

if args.outcome == 'interrupted' and not run.flagged then
  note_interruption(args.run_id, run)
elseif args.outcome == 'again' and not run.flagged and is_current(run) then
  run.retries, run.sends = args.retries, 0
  schedule_resend(args.run_id, run, args.at + args.lease)
else
  if not run.flagged then
    record_outcome(run, args.error and 'error' or 'done', args.error)
    run.flagged, run.retry_at = true, args.error and args.at
  end
  if args.outcome == 'stuck' then
    run.worker, run.error = args.worker, args.error
    write_run(args.run_id, run)
    redis.call('ZADD', jobs.stuck, now, args.run_id)
  else
    retry_or_close(args.run_id, run)
  end
end

local sends = {}
for name in pairs(known_queues) do take_ready(sends, name, open_queue(name)) end
return by_name({sends = sends})
