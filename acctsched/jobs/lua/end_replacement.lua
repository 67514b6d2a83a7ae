-- Records the outcome of the task that a run's own task sent in its place, with `self.replace`.
-- args: run_id, name, task_id, error, traceback
-- Returns {sends}.
-- include: jobs/sending

local state = args.error and 'error' or 'done'
local run = runs:get(args.run_id)
if run and run.state == 'running' then
  -- The replacement has ended before its run's holder could report.
  record_outcome(run, {state = state, error = args.error, task_id = args.task_id}, args.traceback)
  close_run(run)
end

local history = jobs.history .. args.name
for i, text in ipairs(redis.call('LRANGE', history, 0, -1)) do
  local entry = decode_table(text)
  if entry and entry.state == 'sent' and entry.task_id == args.task_id then
    entry.state, entry.error, entry.ended = state, args.error, now
    redis.call('LSET', history, i - 1, cjson.encode(entry))
    if read_state(args.name).awaits_replacement then
      set_error(args.name, args.error, args.traceback)
      note_job_outcome({name = args.name}, entry, true)
    end
    if not open_lists:get(args.name) then start_expiry(args.name) end
  end
end
return commit(by_name({sends = sends_of_changed_lanes()}))
