-- The job table. Each job is in jobs.due, scored by its next step, or in jobs.ended, scored by when to drop
-- it. A member of jobs.due is the job's sequence number and name, so that ties go in order of scheduling.
-- include: runtime/alarms
-- include: storage/buffers
-- include: jobs/listeners
-- schema: JOB_KEYS
-- exports: jobs, stored, NEVER, DAY, to_score, to_instant, name_of, read_job, load_jobs, write_job
-- exports: read_state, write_state, is_abandoned, missing_jobs, task_of, has_live_worker, unknown_task_error
-- exports: set_error, halt, start_expiry, delete_job

local jobs = names_of(JOB_KEYS, prefix)
local NEVER = '+inf'
local MINUTE, DAY = 60000, 86400000
-- One script reads about this much of jobs' arguments at most.
local MOST_BYTES = 1000000

local function to_score(instant) return instant / args.tick end

local function to_instant(score)
  return score and score ~= 'inf' and score ~= NEVER and math.floor(tonumber(score) * args.tick + 0.5)
end

local function name_of(member) return string.sub(member, 11) end

-- A corrupt job has empty texts and no `sequence`.
local function decode_job(text, name)
  local sequence, version, timing_at = string.match(text, '^(%x+)\1(%d+)\1()')
  -- A pattern would take several times as long to pass over the timing and policy.
  local timing_end = sequence and string.find(text, '\1', timing_at, true)
  local policy_end = timing_end and string.find(text, '\1', timing_end + 1, true)
  if not policy_end then return {name = name, member = '', version = '', timing = '', policy = '', arguments = ''} end
  return {name = name, sequence = sequence, member = sequence .. name, version = version,
    timing = string.sub(text, timing_at, timing_end - 1), policy = string.sub(text, timing_end + 1, policy_end - 1),
    arguments = string.sub(text, policy_end + 1)}
end

local function encode_job(job)
  return table.concat({job.sequence, job.version, job.timing, job.policy, job.arguments}, '\1')
end

local HASHES = {table = {decode_job, encode_job}, states = {decode_table, cjson.encode}}
-- This has a buffer for each of the keys in `jobs`, made on first use.
local stored = setmetatable({}, {__index = function(known, name)
  known[name] = HASHES[name] and hash_buffer(jobs[name], unpack(HASHES[name])) or sorted_set_buffer(jobs[name])
  return known[name]
end})

local function read_job(name) return stored.table:get(name) end

-- Loads these jobs and their states until MOST_BYTES are read, and returns how many that was.
local function load_jobs(names)
  local count, bytes, values = 0, 0, stored.table.values
  while count < #names and bytes < MOST_BYTES do
    local last = math.min(count + 25, #names)
    stored.table:load(names, count + 1, last)
    while count < last and bytes < MOST_BYTES do
      count = count + 1
      local job = values[names[count]]
      if job then bytes = bytes + #job.arguments end
    end
  end
  stored.states:load(names, 1, count)
  return count
end

-- The counter gives the job its new version, and its sequence number unless it keeps one.
local function write_job(job, counter, kept_sequence)
  job.sequence, job.version = kept_sequence or string.format('%010x', counter), tostring(counter)
  job.member = job.sequence .. job.name
  stored.table:set(job.name, job)
end

-- Only a job that has run or been paused has a state: {paused, runs, skipped, error, traceback, has_failed,
-- awaits_replacement}.
local function read_state(name) return stored.states:get(name) or {} end

local function write_state(name, state)
  state.runs = state.runs or 0
  stored.states:set(name, state)
end

-- A job is abandoned if code declared it once, but no worker has for a few steps before the last tick.
local function is_abandoned(name)
  local announced = stored.declared:get(name)
  return announced and
    tonumber(announced) < tonumber(redis.call('HGET', meta, META.last_tick) or 0) - SILENT_STEPS * args.tick
end

-- Returns those of the declared jobs that Redis lacks. A job that was cancelled is not missing.
local function missing_jobs(names)
  local missing = {}
  for _, name in ipairs(names) do
    if not stored.declared:get(name) and redis.call('HEXISTS', jobs.table, name) == 0 then append(missing, name) end
  end
  return missing
end

local function task_of(name)
  local task = (decode_table((read_job(name) or {}).policy) or {}).task
  return type(task) == 'string' and task or nil
end

local function has_live_worker(task)
  local announced = stored.tasks:get(task)
  return announced and tonumber(announced) >= now - SILENT_STEPS * args.tick
end

local function unknown_task_error(task)
  return "No worker has a task named '" .. task .. "'. Import it, or schedule it with track=False."
end

local function set_error(name, error, traceback)
  local state = read_state(name)
  if not (error or state.error) then return end
  state.error, state.traceback = error, traceback
  write_state(name, state)
  stored.failing:set(name, error and now)
  stored.halted:set(name, nil)
end

-- Marks a job that cannot run until someone acts. This makes `health` fail.
local function halt(name, error, since)
  since = since or stored.halted:get(name) or now
  set_error(name, error)
  stored.halted:set(name, since)
end

-- Sets when to drop a job that has no turn to come. A job that code declares is kept.
local function start_expiry(name)
  if not stored.ended:get(name) or stored.declared:get(name) then return end
  local keep = read_state(name).error and 7 * DAY or string.sub(name, 1, 6) == '~call-' and 10 * MINUTE or DAY
  stored.ended:set(name, now + keep)
end

-- This also clears what is left of a job that the table lacks.
local function delete_job(name)
  local job = read_job(name) or {member = '', timing = ''}
  stored.due:set(job.member, nil)
  for _, key in ipairs({'table', 'states', 'ended', 'failing', 'halted', 'planned', 'held_up'}) do
    stored[key]:set(name, nil)
  end
  redis.call('DEL', jobs.history .. name)
  if string.find(job.timing, '"on"', 1, true) then listeners.remove(name) end
end
