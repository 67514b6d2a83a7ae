-- What follows from each way in which a run can end.
-- include: jobs/runs
-- exports: own_lane, task_of_lane, take_out_of_batches, add_to_history, note_replacement, note_job_outcome, record_outcome
-- exports: retry_or_close, undo_claim, note_interruption, note_death, has_expired, expire

local HISTORY_LENGTH, MOST_DEATHS = 20, 3
-- A run is not to blame when its process is told to exit, unless that happens every time.
local MOST_INTERRUPTIONS = 20
-- A lane whose runs may go in batches ends in this. See jobs/lanes.py.
local BATCH_SUFFIX = '\tbatch'

local function own_lane(lane) return (string.gsub(lane, BATCH_SUFFIX .. '$', '')) end

local function task_of_lane(lane) return string.match(lane, '\t([^\t]*)') end

-- The run gets messages of its own from now on, unless it is an event. It must not be ready.
local function take_out_of_batches(run)
  if not run.event then run.queue = own_lane(run.queue) end
end

local function add_to_history(name, entry)
  local history = jobs.history .. name
  if redis.call('LPUSH', history, cjson.encode(entry)) > HISTORY_LENGTH then redis.call('RPOP', history) end
end

-- Notes whether the job is to take the outcome of a task sent by `self.replace`. It stops waiting for that once a
-- later run has ended, or the job is planned afresh.
local function note_replacement(name, is_awaited)
  local state = read_state(name)
  if (state.awaits_replacement or false) == is_awaited then return end
  state.awaits_replacement = is_awaited or nil
  write_state(name, state)
end

-- Records the event job_failed or job_recovered, if the outcome is either.
local function note_job_outcome(run, entry, is_final)
  local state = read_state(run.name)
  if entry.error and is_final then
    events.record(events.listeners_of('job_failed', run.name),
      {{job = run.name, error = entry.error, scheduled_for = turn_of(run)}})
  elseif entry.state == 'done' and state.has_failed then
    events.record(events.listeners_of('job_recovered', run.name), {{job = run.name, scheduled_for = turn_of(run)}})
  else
    return
  end
  state.has_failed = entry.error and true or nil
  write_state(run.name, state)
end

-- A listener's own failures make no event, or a listener of `job_failed` would feed itself. Returns whether the
-- listener is to keep its error, as other events are still failing.
local function note_event_outcome(run, entry, is_final)
  local retrying = listeners.retrying(run.name)
  if entry.error and is_final then events.count_drops(run.name, 1) end
  if entry.error or run.has_failed then
    run.has_failed = true
    retrying:set(run.id, entry.error and now or nil)
  end
  return not entry.error and read_state(run.name).error and retrying:query('ZCARD') > 0
end

-- `entry` is {state, error, started, ended, task_id}. A run whose job was replaced or cancelled changes nothing.
local function record_outcome(run, entry, traceback, retry_at)
  if not is_current(run) then return end
  entry.started, entry.ended = entry.started or run.started or now, entry.ended or now
  entry.task_id = entry.task_id or run.task_id
  local note_outcome = run.event and note_event_outcome or note_job_outcome
  local keeps_error = note_outcome(run, entry, not (retry_at and may_run_again(run)))
  if not keeps_error then set_error(run.name, entry.error, traceback) end
  note_replacement(run.name, false)
  add_to_history(run.name, entry)
end

local function fail(run, error)
  record_outcome(run, {state = 'error', error = error})
  close_run(run)
end

-- `at` is when to try a failed run again, if at all.
local function retry_or_close(run, at)
  if not (at and may_run_again(run)) then return close_run(run) end
  run.failures, run.retries, run.sends, run.deaths = run.failures + 1, 0, 0, 0
  run.worker, run.error, run.retry_at = nil, nil, nil
  set_state(run, 'backing_off', at)
end

-- The run has not started, so its claim counts as no try.
local function undo_claim(run)
  run.tries = run.tries - 1
  make_ready(run)
end

local function note_interruption(run)
  run.interruptions = (run.interruptions or 0) + 1
  if run.interruptions < MOST_INTERRUPTIONS and is_current(run) then return set_state(run, 'sent', now) end
  fail(run, 'Its worker process was told to exit in each of ' .. MOST_INTERRUPTIONS .. ' tries.')
end

-- The run starts afresh, for the turn that was skipped because it was open.
local function take_skipped_turn(run)
  local state = read_state(run.name)
  state.runs, state.skipped = (state.runs or 0) + 1, math.max(0, (state.skipped or 0) - 1)
  write_state(run.name, state)
  run.turn, run.skipped_turn, run.manual, run.expires = run.skipped_turn, nil, nil, nil
  run.tries, run.sends, run.retries, run.failures, run.deaths, run.interruptions = 0, 0, 0, 0, 0, nil
  set_state(run, 'sent', now)
end

local function note_death(run)
  if run.state == 'stuck' then return retry_or_close(run, run.retry_at) end
  run.deaths = run.deaths + 1
  -- Any run of the batch may have killed the process, so each is tried again in a message of its own.
  take_out_of_batches(run)
  if run.deaths < MOST_DEATHS and is_current(run) then return set_state(run, 'sent', now) end
  record_outcome(run, {state = 'error', error = 'Its worker process died or froze in each of ' .. MOST_DEATHS .. ' tries.'})
  local is_owed = run.skipped_turn and may_run_again(run)
  -- A skipped turn merges with a later one that is due.
  if is_owed and (to_instant(has_next_turn(run)) or math.huge) > now then take_skipped_turn(run) else close_run(run) end
end

-- Celery's `expires` is for a message that waits. Without this, sending it again would renew it.
local function has_expired(run) return run.expires and run.expires <= now and (run.tries or 0) == 0 end

-- A turn that expires unstarted is skipped if another is to come. Otherwise the job has failed to run.
local function expire(run)
  if run.manual or (run.tries or 0) > 0 or not has_next_turn(run) then
    return fail(run, 'Its message expired before a worker took it.')
  end
  local state = read_state(run.name)
  state.runs, state.skipped = math.max(0, (state.runs or 0) - 1), (state.skipped or 0) + 1
  write_state(run.name, state)
  close_run(run)
end
