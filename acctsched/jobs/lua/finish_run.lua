-- args: token, holder, error, at, worker (if it is stuck), and an outcome:
--   done or error (`at`: when to retry, if at all); stuck (an error, though the call goes on);
--   again (Celery retries it `at`, with the count `retries`); interrupted (its process is told to exit)
-- Returns {runs to publish}, or nil if the lease is lost.
-- include: jobs/sending

local run = read_run(args.token)
if not run or run.holder ~= args.holder then return false end
extend_lease(jobs .. 'leases', args.token)

if args.outcome == 'interrupted' and not run.flagged then
  note_interruption(args.token, run)
elseif args.outcome == 'again' and not run.flagged and is_current(run) then
  run.retries, run.sends = args.retries, 0
  send_again(args.token, run, args.at + args.lease)
else
  if not run.flagged then
    record_outcome(run, args.error and 'error' or 'done', args.error)
    run.flagged, run.retry_at = true, args.error and args.at
  end
  if args.outcome == 'stuck' then
    run.worker, run.error = args.worker, args.error
    write_run(args.token, run)
    redis.call('ZADD', jobs .. 'stuck', now, args.token)
  else
    retry_or_close(args.token, run)
  end
end

local sends = {}
for name in pairs(known_queues) do take_ready(sends, name, open_queue(name)) end
return {sends}
