-- Puts jobs back as a backup has them. A live job of the same name stays, unless `replace` is set.
-- args: nonce, replace, dry_run, needs_format_2, table_id (the backup's), jobs ({name, timing, policy, arguments,
--   state, history, pending, next_turn, declared, lane, open_runs} each, an open run being
--   {manual, overlaps, failures, retry_at, turn})
-- Returns how many of the jobs have a live one of the same name.
-- include: jobs/runs

-- A job that workers have only stored again from the code may be overwritten, as it has no state to lose.
local function is_untouched(old, given)
  return stored.declared:get(old.name) and not stored.states:get(old.name) and not open_lists:get(old.name)
    and old.timing == given.timing and old.policy == given.policy and old.arguments == given.arguments
end

local function reopen_run(job, given)
  local run = open_run(job, {queue = job.lane, due = now, turn = given.turn, manual = given.manual,
    overlaps = given.overlaps})
  run.failures, run.tries = given.failures or 0, given.failures
  if given.retry_at then set_state(run, 'backing_off', given.retry_at) end
end

local function restore(job)
  local name = job.name
  if read_job(name) then
    drop_waiting_runs(name)
    delete_job(name)
  end
  write_job(job, redis.call('HINCRBY', meta, META.job_counter, 1))
  if next(job.state) then write_state(name, job.state) end
  if job.state.error then stored.failing:set(name, now) end
  if job.declared then stored.declared:set(name, now) end
  call_in_chunks('RPUSH', jobs.history .. name, job.history)

  if job.pending then
    stored.due:set(job.member, job.next_turn and to_score(job.next_turn) or NEVER)
  else
    stored.ended:set(name, NEVER)
  end
  for _, run in ipairs(job.open_runs) do reopen_run(job, run) end
  if not job.open_runs[1] then start_expiry(name) end
end

if not args.dry_run then
  record_format()
  if args.needs_format_2 then use_latest_format() end
  if redis.call('HEXISTS', meta, META.job_counter) == 0 then redis.call('HSET', meta, META.job_table, args.nonce) end
  -- The table now continues the backup's too, so an export may replace that file.
  redis.call('HSET', meta, META.restored_job_table, args.table_id)
end
local live = 0
for _, given in ipairs(args.jobs) do
  local old = read_job(given.name)
  local has_state = old and not is_untouched(old, given)
  if has_state then live = live + 1 end
  if not args.dry_run and (args.replace or not has_state) then restore(given) end
end
return commit(live)
