-- Claims runs for the process that received a message: the message's own run, unless that is a duplicate or
-- out of date, or else a batch of the lane's oldest.
-- args: lane, holder; ticket, may_batch and spacing, with a message's first claim; run_id, task_id and retries
--   (Celery's count), for a message's own run
-- Returns {now, sends, slice (how long a batch may go on), runs (JSON rows with the fields of Claim in order)}.
-- include: jobs/sending

local lane = open_lane(args.lane)
if args.ticket then
  for field, value in pairs({refuses_batches = args.may_batch and 0 or 1, spacing = args.spacing}) do
    if lane.number(field) ~= value then lane.set(field, value) end
  end
  note_start(lane, args.ticket)
end

local function may_claim_own(run)
  if args.retries < run.retries or run.state == 'stuck' or run.state == 'backing_off' then return false end
  -- Celery's retry may arrive before the try that asked for it has reported.
  if run.state == 'running' then return args.retries > run.retries and may_run_again(run) end
  return not withhold(run)
end

-- Cuts a batch of events before the first that may have killed a process, unless that is the first of all and so
-- goes alone. A further death then has one suspect.
local function without_suspects(taken)
  for i, run in ipairs(taken) do
    if run.deaths > 0 then
      for _ = math.max(2, i), #taken do make_ready(table.remove(taken)) end
      break
    end
  end
  return taken
end

local claimed = {}
if args.run_id then
  local run = runs:get(args.run_id)
  if run and may_claim_own(run) then claimed, run.retries = {run}, args.retries end
elseif is_batching(lane, 0) then
  claimed = take_ready(lane, batch_size(lane))
  if lane.listener then claimed = without_suspects(claimed) end
end

local rows, retries_of_policy = {}, {}
for i, run in ipairs(claimed) do
  local job = read_job(run.name)
  -- If the process of a message's own run dies, the history shows this task id and start.
  run.tries, run.task_id, run.started = (run.tries or 0) + 1, args.task_id, args.task_id and now
  set_state(run, 'running', new_deadline, args.holder)
  if read_state(run.name).error then stored.halted:set(run.name, nil) end
  -- Only a run that may be retried needs its job's next turn.
  retries_of_policy[job.policy] = retries_of_policy[job.policy] or (decode_table(job.policy) or {}).retries or 0
  local next_turn = retries_of_policy[job.policy] ~= 0 and to_instant(stored.due:get(job.member))
  local arguments = args.run_id and '' or run.event and '[[' .. run.event .. '],{}]' or job.arguments
  rows[i] = {run.id, run.name, job.policy, arguments, run.retries, run.failures,
    run.tries, turn_of(run) or false, next_turn or false}
end
if rows[1] then note_holder(lane, args.holder, true) end
local slice = not args.run_id and math.floor(batch_slice(lane))
local sends = sends_of_changed_lanes(lane, not args.run_id and claimed[1])
return commit(by_name({now = now, sends = sends, slice = slice, runs = cjson.encode(rows)}))
