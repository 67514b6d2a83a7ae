-- The second half of a dispatch: opens each job's runs and plans its next turn in one change, unless the job
-- has changed since it was read. Then takes the runs that there is room to publish.
-- args: nonce, may_send_extra, plans (rows with the fields of Plan in order)
-- Returns {started (names of the jobs), sends, alarm}.
-- include: jobs/sending

local function apply(job, due, runs, skipped, next_turn, queue, overlaps, reason)
  for _ = 1, runs do open_run(job, {queue = queue, due = due, overlaps = overlaps == 1 or nil}) end
  if runs + skipped > 0 then
    local state = read_state(job.name)
    state.runs, state.skipped = (state.runs or 0) + runs, (state.skipped or 0) + skipped
    write_state(job.name, state)
  end
  if type(next_turn) == 'number' then
    redis.call('ZADD', jobs.due, to_score(next_turn), job.member)
    redis.call('ZADD', jobs.planned, now, job.name)
  elseif next_turn == 'on_resume' then
    if read_state(job.name).paused then redis.call('ZADD', jobs.due, NEVER, job.member) end
  elseif next_turn == 'failed' and job.sequence then
    -- The job is tried again each step, as another worker may be able to read it.
    redis.call('ZADD', jobs.due, step + 1, job.member)
    halt(job.name, reason)
  else
    redis.call('ZREM', jobs.due, job.member)
    redis.call('ZADD', jobs.ended, NEVER, job.name)
    if next_turn == 'failed' then
      halt(job.name, reason)
    elseif runs == 0 and not open_runs(job.name)[1] then
      start_expiry(job.name, read_state(job.name))
    end
  end
end

record_format()
local started = {}
for _, plan in ipairs(args.plans) do
  local job = read_job(plan[1])
  if job and job.version == plan[2]
    and (not job.sequence or redis.call('ZSCORE', jobs.due, job.member) == plan[3]) then
    apply(job, to_instant(plan[3]), unpack(plan, 4))
    if plan[4] > 0 then append(started, job.name) end
  end
end

local alarm = false
for _, from in ipairs({'-inf', '(' .. (step + 1)}) do
  local first = redis.call('ZRANGEBYSCORE', jobs.due, from, '(' .. (step + 2), 'WITHSCORES', 'LIMIT', 0, 1)
  -- A job that is due already needs no alarm, as the caller calls again after any plan.
  local due = to_instant(first[2])
  alarm = alarm or (due and (due > now or not args.plans[1]) and alarm_for(due)) or false
end
local sends = take_ready_everywhere(args.may_send_extra)
redis.call('HDEL', meta, META.undispatched_since)
return by_name({started = started, sends = sends, alarm = alarm})
