-- Notes what a live worker has, and forgets what none has had for a day.
-- args: jobs (names that its code declares), tasks (names that it can run)
-- Returns those jobs that Redis has lost. One that was cancelled is not among them.
-- include: jobs

local missing, tasks = {}, {}
for _, name in ipairs(args.jobs) do
  if redis.call('ZSCORE', jobs .. 'declared', name) then
    redis.call('ZADD', jobs .. 'declared', now, name)
  elseif redis.call('HEXISTS', jobs .. 'table', name) == 0 then
    append(missing, name)
  end
end
for _, name in ipairs(args.tasks) do append(tasks, now, name) end
call_with('ZADD', jobs .. 'tasks', tasks)

local long_ago = now - 86400000
redis.call('ZREMRANGEBYSCORE', jobs .. 'tasks', '-inf', long_ago)
for _, name in ipairs(redis.call('ZRANGEBYSCORE', jobs .. 'declared', '-inf', long_ago, 'LIMIT', 0, 100)) do
  if redis.call('HEXISTS', jobs .. 'table', name) == 0 then redis.call('ZREM', jobs .. 'declared', name) end
end
return missing
