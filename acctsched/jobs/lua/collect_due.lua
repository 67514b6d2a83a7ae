-- The first half of a dispatch: recovers lost runs, drops old jobs, and reads the jobs that are due.
-- args: name (if given, only this job is read)
-- Returns {now, more (whether work is left for another call), jobs (JSON rows with the fields of DueJob in
--   order)}.
-- include: jobs/outcomes

local AT_ONCE = 200
local function up_to_now(set) return set:query('ZRANGEBYSCORE', '-inf', now, 'LIMIT', 0, AT_ONCE) end

local expired = take_expired(jobs.leases, AT_ONCE)
runs:load(expired)
for _, run_id in ipairs(expired) do
  local run = runs:get(run_id)
  if run then note_death(run) end
end

local unclaimed = up_to_now(stored.resend)
if #unclaimed < AT_ONCE then redis.call('ZREMRANGEBYSCORE', jobs.put_off, '-inf', now) end
runs:load(unclaimed)
for _, run_id in ipairs(unclaimed) do
  local run = runs:get(run_id)
  stored.resend:set(run_id, nil)
  if run and not run.holder then
    run.sends = run.sends + 1
    -- While no worker has its task, more copies would only fill the broker.
    local task = run.queue ~= '' and task_of(run.name)
    if task and not has_live_worker(task) then
      halt(run.name, unknown_task_error(task))
      set_state(run, 'stranded', now + args.lease)
    else
      make_ready(run)
    end
  end
end

redis.call('ZREMRANGEBYSCORE', jobs.held_up, '-inf', now)

local old = up_to_now(stored.ended)
for _, name in ipairs(old) do delete_job(name) end

local found = {}
local function add(job, score)
  local open = 0
  for _, run in ipairs(open_runs(job.name)) do
    -- An expired run would otherwise make this turn be skipped as an overlap.
    if has_expired(run) then expire(run) else open = open + 1 end
    if run.state == 'backing_off' and not run.overlaps then stored.held_up:set(job.name, stored.resend:get(run.id)) end
  end
  local state = read_state(job.name)
  found[#found + 1] = {job.name, job.version, score, job.timing, job.policy, state.runs or 0, state.paused or false, open}
end

-- These jobs were planned while the clock was far ahead. The caller finds them not yet due, and plans them
-- again.
local too_far = now + MAX_STEPS_BACK * args.tick
for _, name in ipairs(stored.planned:query('ZRANGEBYSCORE', too_far, '+inf', 'LIMIT', 0, AT_ONCE)) do
  local job = read_job(name)
  local score = job and stored.due:get(job.member)
  for _, run in ipairs(open_runs(name)) do
    if stored.resend:get(run.id) then stored.resend:set(run.id, now) end
  end
  if score then add(job, score) else stored.planned:set(name, nil) end
end

local function due_members_and_scores()
  if not args.name then
    return stored.due:query('ZRANGEBYSCORE', '-inf', to_score(now), 'WITHSCORES', 'LIMIT', 0, AT_ONCE)
  end
  local job = read_job(args.name)
  local score = job and stored.due:get(job.member)
  return (to_instant(score) or math.huge) <= now and {job.member, score} or {}
end

local due, names = due_members_and_scores(), {}
for i = 1, #due / 2 do names[i] = name_of(due[2 * i - 1]) end
local loaded = load_jobs(names)
open_lists:load(names)
for i = 1, loaded do
  local job, member, score = read_job(names[i]), due[2 * i - 1], due[2 * i]
  if job and job.member == member then
    add(job, score)
  else
    stored.due:set(member, nil)
    -- A corrupt job has no member, and is returned so that the caller flags it.
    if job and not job.sequence then add(job, score) end
  end
end
local more = math.max(#expired, #unclaimed, #old, #names) == AT_ONCE
return commit(by_name({now = now, more = more, jobs = cjson.encode(found)}))
