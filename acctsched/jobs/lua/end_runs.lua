-- Ends runs that no process will report on: those only sent, and those that cannot be delivered.
-- args: runs (rows with the fields of RunRef in order), and at most one of error, expired and task (if given,
--   a run ends only when no live worker has this task, and is otherwise sent again)
-- Returns the runs to publish.
-- include: jobs/sending

-- A run is sent again at once this often, in the hope of a worker that has its task. Then it waits for a tick.
local MOST_QUICK_RESENDS = 8

local is_elsewhere = args.task and has_live_worker(args.task)
local reason = args.task and unknown_task_error(args.task) or args.error

local function end_run(run)
  local halted_since = stored.halted:get(run.name)
  record_outcome(run, {state = reason and 'error' or 'sent', error = reason})
  -- The job is halted, because each of its later turns would end the same way.
  if args.task and has_next_turn(run) then halt(run.name, reason, halted_since) end
  close_run(run)
end

local function send_again(run)
  run.sends = run.sends + 1
  if run.sends <= MOST_QUICK_RESENDS then make_ready(run) else set_state(run, 'sent', now) end
end

for _, each in ipairs(args.runs) do
  local run = runs:get(each[1])
  note_start(open_lane(each[3]), each[2])
  if run and not (run.holder and (args.task or args.expired)) then
    local settle = args.expired and expire or is_elsewhere and send_again or end_run
    settle(run)
  end
end
return commit(sends_of_changed_lanes(open_lane(args.runs[1][3])))
