-- A run is one turn of a job, from when it is planned until its outcome is known. Its `state` is one of:
--   blocked: behind another run of its job, or paused
--   ready: in its lane's jobs.ready, scored by when it was due
--   sent: its message, or Celery's retry of it, is on its way
--   stranded: no live worker has its task, or declares its job
--   backing_off: it has failed or been put off, and is to be tried again
--   running: a `holder` has claimed it
--   stuck: it has timed out, which is recorded, and its holder has not ended
-- Sent, stranded and backing_off runs are in jobs.resend, scored by when to make them ready. Running and stuck
-- ones are in jobs.leases.
-- A run is stored as JSON. Its lane is in the field `queue`, as format 1 has it.
-- include: jobs/table
-- include: storage/leases
-- exports: runs, open_lists, ready_set, changed_lanes, note_lane_empty, set_state, make_ready, open_runs
-- exports: unblock_runs, open_run, open_event, close_run, drop_waiting_runs, is_current, may_run_again, turn_of
-- exports: has_next_turn

local SET_OF_STATE = {sent = 'resend', stranded = 'resend', backing_off = 'resend', running = 'leases',
  stuck = 'leases'}

local ready_sets = {}
local function ready_set(lane)
  ready_sets[lane] = ready_sets[lane] or sorted_set_buffer(jobs.ready .. lane)
  return ready_sets[lane]
end

local function sorted_set_of(run)
  local name = SET_OF_STATE[run.state]
  return name and stored[name] or run.state == 'ready' and ready_set(run.queue)
end

-- Release 0.1.0 stored no state, but a run's other fields and the sets that it is in give it.
local function migrate(run)
  run.state = run.holder and (run.flagged and 'stuck' or 'running') or run.backs_off and 'backing_off'
    or stored.resend:get(run.id) and (run.stranded and 'stranded' or 'sent')
    or ready_set(run.queue):get(run.id) and 'ready' or 'blocked'
  run.tries = run.retries + run.failures + run.deaths + (run.holder and 1 or 0)
  run.flagged, run.backs_off, run.stranded = nil, nil, nil
end

local function decode_run(text, run_id)
  local run = decode_table(text)
  if not run then return nil end
  run.id = run_id
  local is_held = run.state == 'running' or run.state == 'stuck'
  if not run.state or is_held ~= (run.holder ~= nil) then migrate(run) end
  return run
end

local function encode_run(run)
  local run_id = run.id
  run.id = nil
  local text = cjson.encode(run)
  run.id = run_id
  return text
end

local function split(text)
  if not string.find(text, ' ', 1, true) then return {text} end
  local words = {}
  for word in string.gmatch(text, '%S+') do words[#words + 1] = word end
  return words
end

local function join(words) return words[2] and table.concat(words, ' ') or words[1] end

local runs = hash_buffer(jobs.runs, decode_run, encode_run)
-- This has the ids of each job's open runs, oldest first.
local open_lists = hash_buffer(jobs.open, split, join)

local function leave_state(run)
  local set = sorted_set_of(run)
  if set then set:set(run.id, nil) end
  if run.state == 'stuck' then stored.stuck:set(run.id, nil) end
end

-- Every change of state goes through here. `score` is the run's score in the sorted set of its new state.
local function set_state(run, state, score, holder)
  leave_state(run)
  run.state, run.holder = state, holder
  local set = sorted_set_of(run)
  if set then set:set(run.id, score) end
  if state == 'stuck' then stored.stuck:set(run.id, now) end
  runs:set(run.id, run)
end

-- This lists the lanes in which this script has made a run ready.
local changed_lanes, is_listed = {}, {}

local function make_ready(run)
  set_state(run, 'ready', run.due)
  if not is_listed[run.queue] then
    is_listed[run.queue] = true
    redis.call('SADD', jobs.lanes, run.queue)
    append(changed_lanes, run.queue)
  end
end

local function note_lane_empty(lane)
  is_listed[lane] = nil
  redis.call('SREM', jobs.lanes, lane)
end

-- A corrupt run is left out, or every turn would be skipped as an overlap.
local function open_runs(name)
  local found = {}
  for _, run_id in ipairs(open_lists:get(name) or found) do found[#found + 1] = runs:get(run_id) end
  return found
end

local function unblock_runs(name)
  for i, run in ipairs(open_runs(name)) do
    local set = sorted_set_of(run)
    if (i == 1 or run.overlaps) and not (run.holder or set and set:get(run.id)) then make_ready(run) end
  end
end

-- Returns the ids of a job's open runs, without those that are closed or corrupt. It deletes the latter.
local function pruned_run_ids(name)
  local run_ids = open_lists:get(name) or {}
  for i = #run_ids, 1, -1 do
    if not runs:get(run_ids[i]) then runs:set(table.remove(run_ids, i), nil) end
  end
  return run_ids
end

local runs_made = 0

-- `given` has the run's lane as `queue` and its `due` instant, and may have `turn` (if that is not `due`),
-- `overlaps`, `manual` and `expires`.
local function open_run(job, given)
  runs_made = runs_made + 1
  local run = {id = string.format('%s%s%04x', job.sequence, args.nonce, runs_made), name = job.name,
    version = job.version, state = 'blocked', queue = given.queue, due = given.due, turn = given.turn,
    overlaps = given.overlaps, manual = given.manual, expires = given.expires,
    sends = 0, retries = 0, failures = 0, deaths = 0}
  local run_ids = pruned_run_ids(job.name)
  run_ids[#run_ids + 1] = run.id
  open_lists:set(job.name, run_ids)
  if #run_ids == 1 or run.overlaps then make_ready(run) else runs:set(run.id, run) end
  return run
end

-- `text` is an event from the backlog of the listener `job`.
local function open_event(job, lane, text)
  local event = decode_table(text)
  if not (event and event.id) then return events.count_drops(job.name, 1) end
  local run = {id = job.sequence .. event.id, name = job.name, event = text, queue = lane, due = event.at,
    state = 'blocked', sends = 0, retries = 0, failures = 0, deaths = 0}
  listeners.open(job.name):set(run.id, event.at)
  make_ready(run)
end

local function close_run(run)
  leave_state(run)
  runs:set(run.id, nil)
  if run.event then
    if run.has_failed then listeners.retrying(run.name):set(run.id, nil) end
    return listeners.open(run.name):set(run.id, nil)
  end
  local others = pruned_run_ids(run.name)
  open_lists:set(run.name, others[1] and others)
  if others[1] then unblock_runs(run.name) else start_expiry(run.name) end
end

-- Closes and returns a job's waiting runs. A run in progress stays open, so that a job of the same name
-- cannot overlap it.
local function drop_waiting_runs(name)
  local dropped = {}
  for _, run in ipairs(open_runs(name)) do
    if not run.holder then
      close_run(run)
      append(dropped, run)
    end
  end
  return dropped
end

-- Returns whether the run's job has been neither replaced nor cancelled. An event outlasts a change of its listener.
local function is_current(run)
  local job = read_job(run.name)
  if run.event then return job and listeners.open(run.name):get(run.id) end
  return job and job.version == run.version
end

local function may_run_again(run) return is_current(run) and not run.is_last_try end

local function has_next_turn(run) return is_current(run) and stored.due:get(read_job(run.name).member) end

-- Returns the turn that a run stands for, or nil if it was only asked for.
local function turn_of(run) return run.turn or not run.manual and run.due or nil end
