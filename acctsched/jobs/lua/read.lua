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

-- Returns when a failed run is tried again, or nil.
local function retry_of(run)
  return run.state == 'backing_off' and tonumber(stored.resend:get(run.id)) or run.retry_at
end

local found = {}
for _, name in ipairs(names) do
  local job = read_job(name)
  if job then
    local retry, open, unfinished = false, 0, {}
    for _, run in ipairs(open_runs(name)) do
      if run.state == 'backing_off' then
        retry = retry_of(run) or false
      elseif is_current(run) and run.state ~= 'stuck' and run.state ~= 'stranded' then
        open = open + 1
      end
      if is_current(run) and (run.retry_at or run.state ~= 'stuck') then
        append(unfinished, cjson.encode({manual = run.manual, overlaps = run.overlaps, failures = run.failures,
          retry_at = retry_of(run), turn = turn_of(run)}))
      end
    end
    local score = stored.due:get(job.member)
    local state = read_state(name)
    append(found, {name, job.version, job.timing, job.policy, job.arguments,
      state.runs or 0, state.skipped or 0, state.paused and 1 or 0, state.error or false, state.traceback or false,
      redis.call('LRANGE', jobs.history .. name, 0, -1),
      score and 1 or 0, to_instant(score) or false, retry, open,
      stored.declared:get(name) and 1 or 0, is_abandoned(name) and 1 or 0, unfinished})
  end
end
return by_name({now = now, jobs = found})
