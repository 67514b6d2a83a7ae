-- Records how a holder's runs ended. A run that it no longer holds is left alone.
-- args: lane, holder, is_busy (it still has a run), goes_on (it is about to claim more), timed_runs and
--   run_time (the milliseconds that so many took), outcomes (rows with the fields of Outcome in order)
-- An outcome's kind is one of:
--   done, or error: `at` is when to try again, if at all
--   stuck: it has timed out, and its body goes on in the process `worker`
--   replaced: its task has sent another in its place, and end_replacement.lua will tell how that ended
--   again: Celery retries it `at`, with the count `retries`
--   put_off: it has raised RetryAfter, and is to run again `at`
--   interrupted: its process is told to exit
--   unstarted: a batch hands it back
--   rejected: it must have a message of its own
-- Returns {sends, has_more (whether the lane has runs left for batches), alarm}.
-- include: jobs/sending
-- include: runtime/alarms

local NO_DETAILS = {}
-- This is the earliest time at which a run that was put off comes back.
local first_back

local function finish(run, kind, started, ended, task_id, details)
  if run.state == 'stuck' then return retry_or_close(run, run.retry_at) end
  if kind == 'interrupted' then return note_interruption(run) end
  if not is_current(run) and kind ~= 'stuck' then return close_run(run) end
  local entry = {state = details.error and 'error' or 'done', error = details.error, started = started,
    ended = ended, task_id = task_id}
  if kind == 'unstarted' then
    undo_claim(run)
  elseif kind == 'rejected' then
    take_out_of_batches(run)
    make_ready(run)
  elseif kind == 'again' then
    run.retries, run.sends = details.retries, 0
    set_state(run, 'sent', details.at + args.lease)
  elseif kind == 'put_off' then
    -- The time is rounded up, so that runs put off to about the same time share one alarm.
    local at = math.ceil(details.at / 100) * 100
    run.sends, run.deaths, first_back = 0, 0, math.min(at, first_back or at)
    set_state(run, 'backing_off', at)
    redis.call('ZADD', jobs.put_off, at, at)
  elseif kind == 'replaced' then
    entry.state = 'sent'
    add_to_history(run.name, entry)
    note_replacement(run.name, true)
    close_run(run)
  else
    record_outcome(run, entry, details.traceback, details.at)
    if kind ~= 'stuck' then return retry_or_close(run, details.at) end
    run.worker, run.error, run.retry_at = details.worker, details.error, details.at
    set_state(run, 'stuck', new_deadline, args.holder)
  end
end

local run_ids, names, is_handing_back = {}, {}, false
for i, outcome in ipairs(args.outcomes) do run_ids[i] = outcome[1] end
runs:load(run_ids)
for i = 1, #run_ids do
  local run = runs:get(run_ids[i])
  if run then names[#names + 1] = run.name end
end
load_jobs(names)
for _, buffer in ipairs({open_lists, stored.declared, stored.ended}) do buffer:load(names) end
for _, outcome in ipairs(args.outcomes) do
  local run = runs:get(outcome[1])
  if run and run.holder == args.holder then
    finish(run, outcome[2], outcome[3], outcome[4], outcome[5], outcome[6] or NO_DETAILS)
    is_handing_back = is_handing_back or outcome[2] == 'unstarted'
  end
end

local lane = open_lane(args.lane)
-- A run that has not ended may yet take any time.
if not args.is_busy or args.timed_runs > 1 then note_run_times(lane, args.timed_runs, args.run_time) end
-- The messages in transit may all have been prefetched by this busy worker, so they count as lost.
if is_handing_back then note_arrival(lane, lane.number('sent')) end
local sends = sends_of_changed_lanes(lane, args.goes_on)
if not args.is_busy then note_holder(lane, args.holder, false) end
return commit(by_name({sends = sends, has_more = is_batching(lane, 0), alarm = first_back and alarm_for(first_back)}))
