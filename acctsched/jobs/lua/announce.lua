-- Notes the jobs, tasks and listeners that a live worker has, and forgets those that none has had for a day.
-- args: jobs (names that its code declares), tasks ({name: the queue that its code names, or ''}), listeners
--   ({name: lane})
-- Returns those jobs that Redis has lost.
-- include: jobs/table

local HOUR = 3600000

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
for name, lane in pairs(args.listeners) do listeners.set_lane(name, lane) end
-- A listener that has left the code is forgotten, unless events are still owed to it.
for _, listener in ipairs(events.listeners()) do
  local name = listener.name
  local declared_until = is_abandoned(name) and tonumber(stored.declared:get(name))
  if declared_until and declared_until < now - HOUR and not listeners.is_owed_events(name, declared_until) then
    delete_job(name)
    listeners.remove(name)
    stored.declared:set(name, nil)
  end
end
return commit(missing_jobs(args.jobs))
