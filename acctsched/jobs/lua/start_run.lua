-- Claims a run for the process that received its message, unless that is a duplicate or out of date.
-- args: run_id, ticket, queue, holder, task_id, retries (Celery's count)
-- Returns {sends, claim}. If the run was claimed, `claim` is {at, name, policy, failures, next_turn}.
-- include: jobs/sending

local queue = open_queue(args.queue)
note_start(queue, args.ticket)

local function claim(run)
  if args.retries < run.retries or run.flagged or run.backs_off then return nil end
  -- Celery's retry may arrive before the try that asked for it has reported.
  if run.holder and args.retries == run.retries then return nil end
  local job = read_job(run.name)
  if not job or job.version ~= run.version then return nil end
  redis.call('ZREM', jobs.resend, args.run_id)
  redis.call('ZREM', jobs.ready .. run.queue, args.run_id)
  if not (run.manual or run.holder) and read_state(run.name).paused then return nil end
  run.holder, run.retries, run.task_id, run.started = args.holder, args.retries, args.task_id, now
  run.stranded = nil
  redis.call('ZREM', jobs.halted, run.name)
  write_run(args.run_id, run)
  extend_lease(jobs.leases, args.run_id)
  return job
end

local run = read_run(args.run_id)
local job = run and claim(run)
local sends = take_ready({}, args.queue, queue)
return by_name({sends = sends, claim = job and by_name({at = now, name = job.name, policy = job.policy,
  failures = run.failures, next_turn = to_instant(redis.call('ZSCORE', jobs.due, job.member))})})
