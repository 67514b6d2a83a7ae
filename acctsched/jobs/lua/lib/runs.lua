-- A run is one turn of a job, from when it is planned until its outcome is known. It is in turn
--   held (behind another run of its job, or by a pause), ready (in its queue's sorted set),
--   sent (in `resend`, scored by when to send it again) and running (it has a holder and a lease).
-- include: jobs/table
-- include: storage/leases

local HISTORY_LENGTH, MOST_DEATHS = 20, 3
-- An order to exit is no fault of the run's, unless it comes every time.
local MOST_INTERRUPTIONS = 20
local MINUTE, DAY = 60000, 86400000

local function read_run(token)
  local stored = redis.call('HGET', jobs .. 'runs', token)
  if not stored then return nil end
  local readable, run = pcall(cjson.decode, stored)
  if readable and type(run) == 'table' then return run end
end

local function write_run(token, run) redis.call('HSET', jobs .. 'runs', token, cjson.encode(run)) end

local function open_runs(name)
  local tokens = {}
  for token in string.gmatch(redis.call('HGET', jobs .. 'open', name) or '', '%S+') do
    append(tokens, token)
  end
  return tokens
end

local function write_open_runs(name, tokens)
  if tokens[1] then return redis.call('HSET', jobs .. 'open', name, table.concat(tokens, ' ')) end
  redis.call('HDEL', jobs .. 'open', name)
end

local known_queues = {}
local function make_ready(token, run)
  redis.call('ZADD', jobs .. 'ready:' .. run.queue, run.due, token)
  known_queues[run.queue] = known_queues[run.queue] or redis.call('SADD', jobs .. 'queues', run.queue)
end

local function release_held_runs(tokens)
  for i, token in ipairs(tokens) do
    local run = read_run(token)
    if run and (i == 1 or run.overlaps) and not run.holder
      and not redis.call('ZSCORE', jobs .. 'resend', token) then
      make_ready(token, run)
    end
  end
end

-- `run` gives its queue, due instant and whether it overlaps or is manual.
local runs_made = 0
local function open_run(job, run)
  runs_made = runs_made + 1
  local token = job.sequence .. args.nonce .. string.format('%04x', runs_made)
  local tokens = {}
  for _, other in ipairs(open_runs(job.name)) do
    if read_run(other) then append(tokens, other) else redis.call('HDEL', jobs .. 'runs', other) end
  end
  run.name, run.version, run.sends, run.retries, run.failures, run.deaths = job.name, job.version, 0, 0, 0, 0
  write_run(token, run)
  append(tokens, token)
  write_open_runs(job.name, tokens)
  if #tokens == 1 or run.overlaps then make_ready(token, run) end
  return token
end

local function start_expiry(name, state)
  if redis.call('ZSCORE', jobs .. 'declared', name) then return end
  local keep = state.error and 7 * DAY or string.sub(name, 1, 6) == '~call-' and 10 * MINUTE or DAY
  redis.call('ZADD', jobs .. 'ended', 'XX', now + keep, name)
end

local function close_run(token, run)
  redis.call('HDEL', jobs .. 'runs', token)
  if run.worker then redis.call('ZREM', jobs .. 'stuck', token) end
  redis.call('ZREM', jobs .. (run.holder and 'leases' or 'resend'), token)
  if not run.holder then redis.call('ZREM', jobs .. 'ready:' .. run.queue, token) end
  local others = {}
  for _, other in ipairs(open_runs(run.name)) do
    if other ~= token then append(others, other) end
  end
  write_open_runs(run.name, others)
  if others[1] then release_held_runs(others) else start_expiry(run.name, read_state(run.name)) end
end

-- A run in progress stays open, so that a job of the same name cannot overlap it.
local function drop_waiting_runs(name)
  local dropped = {}
  for _, token in ipairs(open_runs(name)) do
    local run = read_run(token)
    if run and not run.holder then
      close_run(token, run)
      append(dropped, run)
    end
  end
  return dropped
end

local function send_again(token, run, at)
  if run.holder then redis.call('ZREM', jobs .. 'leases', token) end
  run.holder, run.flagged, run.retry_at = nil, nil, nil
  write_run(token, run)
  redis.call('ZADD', jobs .. 'resend', at, token)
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
  if error then return redis.call('ZADD', jobs .. 'failing', now, name) end
  redis.call('ZREM', jobs .. 'failing', name)
end

-- Flags a job that cannot run until someone acts, which fails `health`.
local function halt(name, error)
  set_error(name, error)
  redis.call('ZADD', jobs .. 'halted', 'NX', now, name)
end

-- The end of a run whose job was replaced or cancelled changes nothing.
local function record_outcome(run, outcome, error)
  if not is_current(run) then return false end
  set_error(run.name, error)
  redis.call('ZREM', jobs .. 'halted', run.name)
  local history = jobs .. 'history:' .. run.name
  local entry = {state = outcome, started = run.started or now, ended = now, error = error, task_id = run.task_id}
  if redis.call('LPUSH', history, cjson.encode(entry)) > HISTORY_LENGTH then redis.call('RPOP', history) end
  return true
end

local function retry_or_close(token, run)
  if run.worker then redis.call('ZREM', jobs .. 'stuck', token) end
  run.worker, run.error = nil, nil
  if not (run.retry_at and is_current(run)) then return close_run(token, run) end
  run.failures, run.retries, run.sends, run.deaths = run.failures + 1, 0, 0, 0
  run.backs_off = run.retry_at
  send_again(token, run, run.retry_at)
end

local function note_interruption(token, run)
  run.interruptions = (run.interruptions or 0) + 1
  if run.interruptions < MOST_INTERRUPTIONS and is_current(run) then return send_again(token, run, now) end
  record_outcome(run, 'error', 'Its worker process was told to exit in each of ' .. MOST_INTERRUPTIONS .. ' tries.')
  close_run(token, run)
end

local function note_death(token, run)
  if run.flagged then return retry_or_close(token, run) end
  run.deaths = run.deaths + 1
  if run.deaths < MOST_DEATHS and is_current(run) then return send_again(token, run, now) end
  record_outcome(run, 'error', 'Its worker process died or froze in each of ' .. MOST_DEATHS .. ' tries.')
  close_run(token, run)
end
