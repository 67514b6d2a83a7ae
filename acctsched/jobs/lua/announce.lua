-- Notes what a live worker has, and forgets what none has had for a day.
-- args: jobs (names that its code declares), tasks ({name: the queue that its code names, or ''})
-- Returns those jobs that Redis has lost.
-- include: jobs/table

for _, name in ipairs(args.jobs) do redis.call('ZADD', jobs.declared, 'XX', now, name) end
local tasks, routes, unrouted = {}, {}, {}
for name, queue in pairs(args.tasks) do
  append(tasks, now, name)
  if queue == '' then append(unrouted, name) else append(routes, name, queue) end
end
call_in_chunks('HSET', jobs.routes, routes)
call_in_chunks('ZADD', jobs.tasks, tasks)

local long_ago = now - DAY
call_in_chunks('HDEL', jobs.routes, unrouted)
call_in_chunks('HDEL', jobs.routes, redis.call('ZRANGEBYSCORE', jobs.tasks, '-inf', long_ago))
redis.call('ZREMRANGEBYSCORE', jobs.tasks, '-inf', long_ago)
for _, name in ipairs(redis.call('ZRANGEBYSCORE', jobs.declared, '-inf', long_ago, 'LIMIT', 0, 100)) do
  if redis.call('HEXISTS', jobs.table, name) == 0 then redis.call('ZREM', jobs.declared, name) end
end
return missing_jobs(args.jobs)
