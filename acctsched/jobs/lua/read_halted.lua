-- Returns {name, since, error, stuck_in} for each of the first few jobs that cannot run.
-- include: jobs/runs

local halted = {}
local found = redis.call('ZRANGE', jobs.halted, 0, 199, 'WITHSCORES')
for i = 1, #found, 2 do
  local state = read_state(found[i])
  local task = task_of(found[i])
  local has_its_task_again = task and state.error == unknown_task_error(task) and has_live_worker(task)
  if state.error and not (state.paused or has_its_task_again) then
    append(halted, by_name({name = found[i], since = tonumber(found[i + 1]), error = state.error}))
  end
end
local stuck = redis.call('ZRANGE', jobs.stuck, 0, 19, 'WITHSCORES')
for i = 1, #stuck, 2 do
  local run = runs:get(stuck[i])
  if run and run.state == 'stuck' then
    append(halted, by_name({name = run.name, since = tonumber(stuck[i + 1]), error = run.error, stuck_in = run.worker}))
  end
end
return halted
