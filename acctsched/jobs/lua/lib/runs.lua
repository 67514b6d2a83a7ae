-- A run is one turn of a job, from when it is planned until its outcome is known. It goes through these
-- states:
--   blocked: behind another run of its job, or paused
--   ready: in its queue's jobs.ready
--   sent: in jobs.resend, scored by when to send it again
--   running: it has a `holder`, and a lease in jobs.leases
-- A run is stored as JSON. Its `flagged` says that its outcome is recorded, `backs_off` is when a failed run
-- is tried again, and `stranded` says that no live worker has its task.
-- include: jobs/table
-- include: storage/leases
-- exports: DAY, read_run, write_run, open_runs, known_queues, make_ready, unblock_runs, open_run
-- exports: start_expiry, close_run, drop_waiting_runs, schedule_resend, is_current, halt, record_outcome
-- exports: retry_or_close, note_interruption, note_death

local HISTORY_LENGTH, MOST_DEATHS = 20, 3
-- A run is not to blame when its process is told to exit, unless that happens every time.
local MOST_INTERRUPTIONS = 20
local MINUTE, DAY = 60000, 86400000

local function read_run(run_id) return decode_table(redis.call('HGET', jobs.runs, run_id)) end

local function write_run(run_id, run) redis.call('HSET', jobs.runs, run_id, cjson.encode(run)) end

local function open_runs(name)
  local run_ids = {}
  for run_id in string.gmatch(redis.call('HGET', jobs.open, name) or '', '%S+') do
    append(run_ids, run_id)
  end
  return run_ids
end

local function write_open_runs(name, run_ids)
  if run_ids[1] then return redis.call('HSET', jobs.open, name, table.concat(run_ids, ' ')) end
  redis.call('HDEL', jobs.open, name)
end

-- This lists the queues in which this script has made a run ready.
local known_queues = {}
local function make_ready(run_id, run)
  redis.call('ZADD', jobs.ready .. run.queue, run.due, run_id)
  known_queues[run.queue] = known_queues[run.queue] or redis.call('SADD', jobs.queues, run.queue)
end

local function unblock_runs(run_ids)
  for i, run_id in ipairs(run_ids) do
    local run = read_run(run_id)
    if run and (i == 1 or run.overlaps) and not run.holder
      and not redis.call('ZSCORE', jobs.resend, run_id) then
      make_ready(run_id, run)
    end
  end
end

-- Returns the new run's id. `run` gives its queue and due instant, and whether it overlaps or is manual.
local runs_made = 0
local function open_run(job, run)
  runs_made = runs_made + 1
  local run_id = job.sequence .. args.nonce .. string.format('%04x', runs_made)
  local run_ids = {}
  for _, other in ipairs(open_runs(job.name)) do
    if read_run(other) then append(run_ids, other) else redis.call('HDEL', jobs.runs, other) end
  end
  run.name, run.version, run.sends, run.retries, run.failures, run.deaths = job.name, job.version, 0, 0, 0, 0
  write_run(run_id, run)
  append(run_ids, run_id)
  write_open_runs(job.name, run_ids)
  if #run_ids == 1 or run.overlaps then make_ready(run_id, run) end
  return run_id
end

local function start_expiry(name, state)
  if redis.call('ZSCORE', jobs.declared, name) then return end
  local keep = state.error and 7 * DAY or string.sub(name, 1, 6) == '~call-' and 10 * MINUTE or DAY
  redis.call('ZADD', jobs.ended, 'XX', now + keep, name)
end

local function close_run(run_id, run)
  redis.call('HDEL', jobs.runs, run_id)
  if run.worker then redis.call('ZREM', jobs.stuck, run_id) end
  redis.call('ZREM', run.holder and jobs.leases or jobs.resend, run_id)
  if not run.holder then redis.call('ZREM', jobs.ready .. run.queue, run_id) end
  local others = {}
  for _, other in ipairs(open_runs(run.name)) do
    if other ~= run_id then append(others, other) end
  end
  write_open_runs(run.name, others)
  if others[1] then unblock_runs(others) else start_expiry(run.name, read_state(run.name)) end
end

-- A run in progress stays open, so that a job of the same name cannot overlap it.
local function drop_waiting_runs(name)
  local dropped = {}
  for _, run_id in ipairs(open_runs(name)) do
    local run = read_run(run_id)
    if run and not run.holder then
      close_run(run_id, run)
      append(dropped, run)
    end
  end
  return dropped
end

local function schedule_resend(run_id, run, at)
  if run.holder then redis.call('ZREM', jobs.leases, run_id) end
  run.holder, run.flagged, run.retry_at = nil, nil, nil
  write_run(run_id, run)
  redis.call('ZADD', jobs.resend, at, run_id)
end

local function is_current(run)
  local job = read_job(run.name)
  return job and job.version == run.version
end

local function set_error(name, error)
  local state = read_state(name)
  if not (error or state.error) then return end
  state.error = error
  write_state(name, state)
  if error then return redis.call('ZADD', jobs.failing, now, name) end
  redis.call('ZREM', jobs.failing, name)
end

-- Marks a job that cannot run until someone acts. This makes `health` fail.
local function halt(name, error)
  set_error(name, error)
  redis.call('ZADD', jobs.halted, 'NX', now, name)
end

-- The end of a run whose job was replaced or cancelled changes nothing.
local function record_outcome(run, outcome, error)
  if not is_current(run) then return end
  set_error(run.name, error)
  redis.call('ZREM', jobs.halted, run.name)
  local history = jobs.history .. run.name
  local entry = {state = outcome, started = run.started or now, ended = now, error = error, task_id = run.task_id}
  if redis.call('LPUSH', history, cjson.encode(entry)) > HISTORY_LENGTH then redis.call('RPOP', history) end
end

local function retry_or_close(run_id, run)
  if run.worker then redis.call('ZREM', jobs.stuck, run_id) end
  run.worker, run.error = nil, nil
  if not (run.retry_at and is_current(run)) then return close_run(run_id, run) end
  run.failures, run.retries, run.sends, run.deaths = run.failures + 1, 0, 0, 0
  run.backs_off = run.retry_at
  schedule_resend(run_id, run, run.retry_at)
end

local function note_interruption(run_id, run)
  run.interruptions = (run.interruptions or 0) + 1
  if run.interruptions < MOST_INTERRUPTIONS and is_current(run) then return schedule_resend(run_id, run, now) end
  record_outcome(run, 'error', 'Its worker process was told to exit in each of ' .. MOST_INTERRUPTIONS .. ' tries.')
  close_run(run_id, run)
end

local function note_death(run_id, run)
  if run.flagged then return retry_or_close(run_id, run) end
  run.deaths = run.deaths + 1
  if run.deaths < MOST_DEATHS and is_current(run) then return schedule_resend(run_id, run, now) end
  record_outcome(run, 'error', 'Its worker process died or froze in each of ' .. MOST_DEATHS .. ' tries.')
  close_run(run_id, run)
end
