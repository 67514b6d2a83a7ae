-- The first half of a dispatch: recovers lost runs, drops old jobs, and reads the jobs that are due.
-- Returns {now, more (whether work is left for another call), jobs (rows with the fields of DueJob in
--   order)}.
-- include: jobs/runs

local AT_ONCE = 200
local function up_to_now(set)
  return redis.call('ZRANGEBYSCORE', set, '-inf', now, 'LIMIT', 0, AT_ONCE)
end

local expired = take_expired(jobs.leases, AT_ONCE)
for _, run_id in ipairs(expired) do
  local run = read_run(run_id)
  if run then note_death(run_id, run) end
end

local unclaimed = up_to_now(jobs.resend)
for _, run_id in ipairs(unclaimed) do
  local run = read_run(run_id)
  redis.call('ZREM', jobs.resend, run_id)
  if run then
    -- While no worker has its task, more copies would only fill the broker.
    local task = run.queue ~= '' and task_of(run.name)
    run.sends, run.backs_off, run.stranded = run.sends + 1, nil, task and not has_live_worker(task) or nil
    write_run(run_id, run)
    if run.stranded then
      halt(run.name, unknown_task_error(task))
      redis.call('ZADD', jobs.resend, now + args.lease, run_id)
    else
      make_ready(run_id, run)
    end
  end
end

local old = up_to_now(jobs.ended)
for _, name in ipairs(old) do delete_job(read_job(name) or {name = name, member = ''}) end

local found = {}
local function add(job, score)
  local state, open = read_state(job.name), {}
  for _, run_id in ipairs(open_runs(job.name)) do
    -- A corrupt run is not counted, or every turn would be skipped as an overlap.
    if read_run(run_id) then append(open, run_id) end
  end
  append(found, {job.name, job.version, score, job.timing, job.policy, state.runs or 0,
    state.paused and 1 or 0, #open})
end

-- These jobs were planned while the clock was far ahead. The caller finds them not yet due, and plans them
-- again.
local too_far = now + MAX_STEPS_BACK * args.tick
for _, name in ipairs(redis.call('ZRANGEBYSCORE', jobs.planned, too_far, '+inf', 'LIMIT', 0, AT_ONCE)) do
  local job = read_job(name)
  local score = job and redis.call('ZSCORE', jobs.due, job.member)
  for _, run_id in ipairs(open_runs(name)) do redis.call('ZADD', jobs.resend, 'XX', now, run_id) end
  if score then add(job, score) else redis.call('ZREM', jobs.planned, name) end
end

local due = redis.call('ZRANGEBYSCORE', jobs.due, '-inf', to_score(now), 'WITHSCORES', 'LIMIT', 0, AT_ONCE)
local bytes = 0
for i = 1, #due, 2 do
  local job = read_job(name_of(due[i]))
  if job and job.member == due[i] then
    add(job, due[i + 1])
    bytes = bytes + #job.arguments
    if bytes > 1000000 then break end
  else
    redis.call('ZREM', jobs.due, due[i])
    if job and not job.sequence then add(job, due[i + 1]) end
  end
end
return by_name({now = now, more = math.max(#expired, #unclaimed, #old, #due / 2) == AT_ONCE, jobs = found})
