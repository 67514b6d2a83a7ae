-- args: idle (leave out the queues that have a run in progress)
-- Returns, by queue, since when it has had a run due and has started none.
-- include: jobs/sending

local oldest = {}
local function note(queue, due) oldest[queue] = math.min(oldest[queue] or due, due) end

for _, queue in ipairs(redis.call('SMEMBERS', jobs.queues)) do
  local due = redis.call('ZRANGE', jobs.ready .. queue, 0, 0, 'WITHSCORES')[2]
  if due then note(queue, tonumber(due)) end
end
for _, run_id in ipairs(redis.call('ZRANGE', jobs.resend, 0, 199)) do
  local run = read_run(run_id)
  -- `sends` is above zero once a message has gone unclaimed. A job with no code is reported as failing
  -- instead.
  if run and run.sends > 0 and not (run.backs_off or run.stranded or is_abandoned(run.name)) then
    note(run.queue, run.due)
  end
end

for _, run_id in ipairs(args.idle and redis.call('ZRANGEBYSCORE', jobs.leases, now, '+inf', 'LIMIT', 0, 500) or {}) do
  local run = read_run(run_id)
  if run and not run.flagged then oldest[run.queue] = nil end
end

local waits = {}
for queue, due in pairs(oldest) do
  if queue ~= UNTRACKED then append(waits, queue, math.max(due, open_queue(queue).number('window') * horizon)) end
end
return waits
