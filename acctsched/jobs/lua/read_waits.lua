-- args: idle (leave out the queues that have a run in progress)
-- Returns {queue, since when it has had a run due and has started none}, flat, for each such queue.
-- include: jobs/sending

local oldest = {}
local function note(queue, due) oldest[queue] = math.min(oldest[queue] or due, due) end

for _, queue in ipairs(redis.call('SMEMBERS', jobs .. 'queues')) do
  local due = redis.call('ZRANGE', jobs .. 'ready:' .. queue, 0, 0, 'WITHSCORES')[2]
  if due then note(queue, tonumber(due)) end
end
for _, token in ipairs(redis.call('ZRANGE', jobs .. 'resend', 0, 199)) do
  local run = read_run(token)
  -- Its sends are counted once one has gone unclaimed. A job without its code is reported as failing.
  if run and run.sends > 0 and not (run.backs_off or run.stranded or has_left_code(run.name)) then
    note(run.queue, run.due)
  end
end

for _, token in ipairs(args.idle and redis.call('ZRANGEBYSCORE', jobs .. 'leases', now, '+inf', 'LIMIT', 0, 500) or {}) do
  local run = read_run(token)
  if run and not run.flagged then oldest[run.queue] = nil end
end

local waits = {}
for queue, due in pairs(oldest) do
  if queue ~= UNTRACKED then append(waits, queue, math.max(due, open_queue(queue).number('window') * horizon)) end
end
return waits
