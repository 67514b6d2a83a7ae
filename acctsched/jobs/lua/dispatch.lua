-- The second half of a dispatch: opens each job's runs and plans its next turn in one change, unless the job
-- has changed since it was read. With `may_send`, it then takes the runs that there is room to publish.
-- args: nonce, may_send, may_send_extra, is_piling_up (more jobs are due), plans
--   (rows with the fields of Plan in order)
-- Returns {applied (how many plans), started (names of the jobs, as JSON), sends, alarm, more (whether to call
--   again, though nothing was sent)}.
-- include: jobs/sending
-- include: storage/silent_leases

-- While more jobs are due, a lane sends nothing until it has this many runs, which are worth a batch's message.
local LEAST_PILE = 100

local function apply(job, due, turns, skipped, next_turn, lane, overlaps, lifetime, reason, skipped_turn)
  for _, turn in ipairs(turns) do
    open_run(job, {queue = lane, due = due, turn = turn ~= due and turn or nil, overlaps = overlaps or nil,
      expires = lifetime and now + lifetime or nil})
  end
  local open = skipped_turn and open_runs(job.name)
  if open and open[1] then
    open[#open].skipped_turn = skipped_turn
    runs:set(open[#open].id, open[#open])
  end
  if #turns + skipped > 0 then
    local state = read_state(job.name)
    state.runs, state.skipped = (state.runs or 0) + #turns, (state.skipped or 0) + skipped
    write_state(job.name, state)
  end
  if type(next_turn) == 'number' then
    stored.due:set(job.member, to_score(next_turn))
    stored.planned:set(job.name, now)
  elseif next_turn == 'on_resume' then
    if read_state(job.name).paused then stored.due:set(job.member, NEVER) end
  elseif next_turn == 'failed' and job.sequence then
    -- The job is tried again each step, as another worker may be able to read it.
    stored.due:set(job.member, step + 1)
    halt(job.name, reason)
  else
    stored.due:set(job.member, nil)
    stored.ended:set(job.name, NEVER)
    if next_turn == 'failed' then
      halt(job.name, reason)
    elseif not open_lists:get(job.name) then
      start_expiry(job.name)
    end
  end
end

record_format()
local names, members, started, applied = {}, {}, {}, 0
for i, plan in ipairs(args.plans) do names[i] = plan[1] end
for i = 1, load_jobs(names) do members[i] = (read_job(names[i]) or {member = ''}).member end
stored.due:load(members)
open_lists:load(names)
for _, plan in ipairs(args.plans) do
  local job = read_job(plan[1])
  if job and job.version == plan[2] and (not job.sequence or stored.due:get(job.member) == plan[3]) then
    apply(job, to_instant(plan[3]), unpack(plan, 4))
    applied = applied + 1
    if plan[4][1] then started[#started + 1] = job.name end
  end
end

-- One alarm is booked, for the earliest that needs one of: a run that was put off, a lease that is not being renewed,
-- the first job due, and the first job due within the next step.
local alarm, alarms_at = false, {tonumber(redis.call('ZRANGE', jobs.put_off, 0, 0, 'WITHSCORES')[2] or '') or nil}
alarms_at[#alarms_at + 1] = end_of_silent_lease(jobs.leases)
for _, from in ipairs({'-inf', '(' .. (step + 1)}) do
  local first = stored.due:query('ZRANGEBYSCORE', from, '(' .. (step + 2), 'WITHSCORES', 'LIMIT', 0, 1)
  -- A job that is due already needs no alarm, as the caller calls again after any plan.
  local due = to_instant(first[2])
  if due and (due > now or not args.plans[1]) then append(alarms_at, due) end
end
table.sort(alarms_at)
for _, due in ipairs(alarms_at) do alarm = alarm or alarm_for(due) end
local sends, is_waiting = {}, {}
if args.may_send then
  for _, lane in ipairs(args.is_piling_up and changed_lanes or {}) do
    is_waiting[lane] = lane ~= UNTRACKED and ready_set(lane):query('ZCARD') < LEAST_PILE
  end
  sends = sends_of_all_lanes(args.may_send_extra, is_waiting)
  redis.call('HDEL', meta, META.undispatched_since)
end
return commit(by_name({applied = applied, started = cjson.encode(started), sends = sends, alarm = alarm,
  more = was_cut_short()}))
