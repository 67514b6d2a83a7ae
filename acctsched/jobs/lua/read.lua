-- args: names; or offset and limit, for a page of the pending jobs by next turn and then the others
-- Returns {now, jobs (rows with the fields of StoredJob in order)}.
-- include: jobs/runs

local names = args.names
if not names then
  names = {}
  local last = args.offset + args.limit - 1
  for _, member in ipairs(redis.call('ZRANGE', jobs.due, args.offset, last)) do
    append(names, name_of(member))
  end
  local pending = redis.call('ZCARD', jobs.due)
  if last >= pending then
    for _, name in ipairs(redis.call('ZREVRANGE', jobs.ended, math.max(0, args.offset - pending), last - pending)) do
      append(names, name)
    end
  end
end

local found = {}
for _, name in ipairs(names) do
  local job = read_job(name)
  if job then
    local retry, open, unfinished = false, 0, {}
    for _, run_id in ipairs(open_runs(name)) do
      local run = read_run(run_id)
      if run and run.backs_off then
        retry = run.backs_off
      elseif run and run.version == job.version and not (run.flagged or run.stranded) then
        open = open + 1
      end
      if run and run.version == job.version and (run.retry_at or not run.flagged) then
        append(unfinished, cjson.encode({manual = run.manual, overlaps = run.overlaps,
          failures = run.failures, retry_at = run.backs_off or run.flagged and run.retry_at or nil}))
      end
    end
    local score = redis.call('ZSCORE', jobs.due, job.member)
    local state = read_state(name)
    append(found, {name, job.version, job.timing, job.policy, job.arguments,
      state.runs or 0, state.skipped or 0, state.paused and 1 or 0, state.error or false,
      redis.call('LRANGE', jobs.history .. name, 0, -1),
      score and 1 or 0, to_instant(score), retry, open,
      redis.call('ZSCORE', jobs.declared, name) and 1 or 0, is_abandoned(name) and 1 or 0, unfinished})
  end
end
return by_name({now = now, jobs = found})
