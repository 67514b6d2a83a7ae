-- The first half of dispatch: recovers runs, drops old jobs, and reads the jobs that are due.
-- Returns {now, 1 if more chores remain, jobs}, each job being
--   {name, version, score, timing, policy, runs so far, 1 if paused, open runs}.
-- include: jobs/runs

local AT_ONCE = 200
local function up_to_now(set)
  return redis.call('ZRANGEBYSCORE', jobs .. set, '-inf', now, 'LIMIT', 0, AT_ONCE)
end

local expired = take_expired(jobs .. 'leases', AT_ONCE)
for _, token in ipairs(expired) do
  local run = read_run(token)
  if run then note_death(token, run) end
end

local unclaimed = up_to_now('resend')
for _, token in ipairs(unclaimed) do
  local run = read_run(token)
  redis.call('ZREM', jobs .. 'resend', token)
  if run then
    -- While no worker has its task, more copies would only fill the broker.
    local task = run.queue ~= '' and task_of(run.name)
    run.sends, run.backs_off, run.stranded = run.sends + 1, nil, task and not has_live_worker(task) or nil
    write_run(token, run)
    if run.stranded then
      halt(run.name, unknown_task_error(task))
      redis.call('ZADD', jobs .. 'resend', now + args.lease, token)
    else
      make_ready(token, run)
    end
  end
end

local old = up_to_now('ended')
for _, name in ipairs(old) do delete_job(read_job(name) or {name = name, member = ''}) end

local found = {}
local function add(job, score)
  local state, open = read_state(job.name), {}
  for _, token in ipairs(open_runs(job.name)) do
    -- One that is corrupt must not make every turn count as an overlap.
    if read_run(token) then append(open, token) end
  end
  append(found, {job.name, job.version, score, job.timing, job.policy, state.runs or 0,
    state.paused and 1 or 0, #open})
end

-- Planned while the clock was far ahead. The caller finds them not yet due, and plans them anew.
local too_far = now + MAX_STEPS_BACK * args.tick
for _, name in ipairs(redis.call('ZRANGEBYSCORE', jobs .. 'planned', too_far, '+inf', 'LIMIT', 0, AT_ONCE)) do
  local job = read_job(name)
  local score = job and redis.call('ZSCORE', jobs .. 'due', job.member)
  for _, token in ipairs(open_runs(name)) do redis.call('ZADD', jobs .. 'resend', 'XX', now, token) end
  if score then add(job, score) else redis.call('ZREM', jobs .. 'planned', name) end
end

local due = redis.call('ZRANGEBYSCORE', jobs .. 'due', '-inf', to_score(now), 'WITHSCORES', 'LIMIT', 0, AT_ONCE)
local bytes = 0
for i = 1, #due, 2 do
  local job = read_job(name_of(due[i]))
  if job and job.member == due[i] then
    add(job, due[i + 1])
    bytes = bytes + #job.arguments
    if bytes > 1000000 then break end
  else
    redis.call('ZREM', jobs .. 'due', due[i])
    if job and not job.sequence then add(job, due[i + 1]) end
  end
end
return {now, math.max(#expired, #unclaimed, #old, #due / 2) == AT_ONCE and 1 or 0, found}
