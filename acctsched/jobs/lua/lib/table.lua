-- The job table. Each job is in jobs.due, scored by its next step, or in jobs.ended, scored by when to drop
-- it. A member of jobs.due is the job's sequence number and name, so that ties go in order of scheduling.
-- include: runtime/alarms
-- schema: JOB_KEYS
-- exports: jobs, NEVER, to_score, to_instant, name_of, read_job, write_job, read_state, write_state
-- exports: is_abandoned, missing_jobs, task_of, has_live_worker, unknown_task_error, delete_job

local jobs = names_of(JOB_KEYS, prefix)
local NEVER = '+inf'

local function to_score(instant) return instant / args.tick end

local function to_instant(score)
  return score and score ~= 'inf' and math.floor(tonumber(score) * args.tick + 0.5)
end

local function name_of(member) return string.sub(member, 11) end

-- Returns nil if there is no such job. A corrupt job has empty texts and no `sequence`.
local function read_job(name)
  local stored = redis.call('HGET', jobs.table, name)
  if not stored then return nil end
  local sequence, version, timing, policy, rest =
    string.match(stored, '^(%x+)\1(%d+)\1([^\1]*)\1([^\1]*)\1()')
  return {name = name, sequence = sequence, member = sequence and sequence .. name or '',
    version = version or '', timing = timing or '', policy = policy or '',
    arguments = rest and string.sub(stored, rest) or ''}
end

-- The counter gives the job its new version, and its sequence number unless it keeps one.
local function write_job(job, counter, kept_sequence)
  job.sequence, job.version = kept_sequence or string.format('%010x', counter), tostring(counter)
  redis.call('HSET', jobs.table, job.name,
    table.concat({job.sequence, job.version, job.timing, job.policy, job.arguments}, '\1'))
end

-- Only a job that has run or been paused has a state: {paused, runs, skipped, error}.
local function read_state(name)
  return decode_table(redis.call('HGET', jobs.states, name)) or {}
end

local function write_state(name, state)
  state.runs = state.runs or 0
  redis.call('HSET', jobs.states, name, cjson.encode(state))
end

-- A job is abandoned if code declared it once, but no worker has for a few steps before the last tick.
local function is_abandoned(name)
  local announced = redis.call('ZSCORE', jobs.declared, name)
  return announced and
    tonumber(announced) < tonumber(redis.call('HGET', meta, META.last_tick) or 0) - SILENT_STEPS * args.tick
end

-- Returns those of the declared jobs that Redis lacks. A job that was cancelled is not missing.
local function missing_jobs(names)
  local missing = {}
  for _, name in ipairs(names) do
    if not redis.call('ZSCORE', jobs.declared, name) and redis.call('HEXISTS', jobs.table, name) == 0 then
      append(missing, name)
    end
  end
  return missing
end

local function task_of(name)
  local task = (decode_table((read_job(name) or {}).policy) or {}).task
  return type(task) == 'string' and task or nil
end

local function has_live_worker(task)
  local announced = redis.call('ZSCORE', jobs.tasks, task)
  return announced and tonumber(announced) >= now - SILENT_STEPS * args.tick
end

local function unknown_task_error(task)
  return "No worker has a task named '" .. task .. "'. Import it, or schedule it with track=False."
end

local function delete_job(job)
  redis.call('HDEL', jobs.table, job.name)
  redis.call('HDEL', jobs.states, job.name)
  redis.call('ZREM', jobs.due, job.member)
  for _, set in ipairs({jobs.ended, jobs.failing, jobs.halted, jobs.planned}) do redis.call('ZREM', set, job.name) end
  redis.call('DEL', jobs.history .. job.name)
end
