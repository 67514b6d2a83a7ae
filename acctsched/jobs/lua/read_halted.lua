-- Returns {name, since, error, the worker that its run is stuck in or nil} for the first few jobs
-- that cannot run.
-- include: jobs/runs

local halted = {}
local found = redis.call('ZRANGE', jobs .. 'halted', 0, 199, 'WITHSCORES')
for i = 1, #found, 2 do
  local state = read_state(found[i])
  local task = task_of(found[i])
  local has_its_task_again = task and state.error == unknown_task_error(task) and has_live_worker(task)
  if state.error and not (state.paused or has_its_task_again) then
    append(halted, {found[i], tonumber(found[i + 1]), state.error, false})
  end
end
local stuck = redis.call('ZRANGE', jobs .. 'stuck', 0, 19, 'WITHSCORES')
for i = 1, #stuck, 2 do
  local run = read_run(stuck[i])
  if run and run.flagged then append(halted, {run.name, tonumber(stuck[i + 1]), run.error, run.worker}) end
end
return halted
