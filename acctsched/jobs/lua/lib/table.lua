-- The job table. Each job is in `due`, scored by its next step, or in `ended`, by when to drop it.
-- A member of `due` is the job's sequence number and name, so that ties go in order of scheduling.
-- include: runtime/alarms

local jobs = root .. 'jobs:'
local NEVER = '+inf'

local function to_score(instant) return instant / args.tick end

local function to_instant(score)
  return score and score ~= 'inf' and math.floor(tonumber(score) * args.tick + 0.5)
end

local function name_of(member) return string.sub(member, 11) end

-- Nil if there is no such job. One that is corrupt may lack every other field.
local function read_job(name)
  local stored = redis.call('HGET', jobs .. 'table', name)
  if not stored then return nil end
  local sequence, version, timing, policy, rest =
    string.match(stored, '^(%x+)\1(%d+)\1([^\1]*)\1([^\1]*)\1()')
  return {name = name, sequence = sequence, member = sequence and sequence .. name or '',
    version = version or '', timing = timing or '', policy = policy or '',
    arguments = rest and string.sub(stored, rest) or ''}
end

-- Only a job that has run or been paused has a state: {paused, runs, skipped, error}.
local function read_state(name)
  local stored = redis.call('HGET', jobs .. 'states', name)
  if not stored then return {} end
  local readable, state = pcall(cjson.decode, stored)
  return readable and type(state) == 'table' and state or {}
end

local function write_state(name, state)
  state.runs = state.runs or 0
  redis.call('HSET', jobs .. 'states', name, cjson.encode(state))
end

-- Whether code declared it once, but no worker has for a few steps before the last tick.
local function has_left_code(name)
  local announced = redis.call('ZSCORE', jobs .. 'declared', name)
  return announced and
    tonumber(announced) < tonumber(redis.call('HGET', meta, 'last_tick') or 0) - SILENT_STEPS * args.tick
end

-- Whether Redis lacks a job that code declares. One that was cancelled is not missing.
local function is_missing(name)
  return not redis.call('ZSCORE', jobs .. 'declared', name) and redis.call('HEXISTS', jobs .. 'table', name) == 0
end

local function task_of(name)
  return string.match((read_job(name) or {}).policy or '', '^{"task":"(.-)"[,}]')
end

local function has_live_worker(task)
  local announced = redis.call('ZSCORE', jobs .. 'tasks', task)
  return announced and tonumber(announced) >= now - SILENT_STEPS * args.tick
end

local function unknown_task_error(task)
  return "No worker has a task named '" .. task .. "'. Import it, or schedule it with track=False."
end

local function delete_job(job)
  redis.call('HDEL', jobs .. 'table', job.name)
  redis.call('HDEL', jobs .. 'states', job.name)
  redis.call('ZREM', jobs .. 'due', job.member)
  for _, set in ipairs({'ended', 'failing', 'halted', 'planned'}) do redis.call('ZREM', jobs .. set, job.name) end
  redis.call('DEL', jobs .. 'history:' .. job.name)
end
