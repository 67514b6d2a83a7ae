-- Returns the fields of JobCounts, and the names of the `abandoned` jobs.
-- include: jobs/table

local gone, failing = {}, redis.call('ZCARD', jobs.failing)
for _, name in ipairs(redis.call('ZRANGE', jobs.declared, 0, 199)) do
  if not is_abandoned(name) then break end
  local has_left = listeners.has(name) and not listeners.is_owed_events(name, tonumber(stored.declared:get(name)))
  if redis.call('HEXISTS', jobs.table, name) == 1 and not has_left then
    append(gone, name)
    if not redis.call('ZSCORE', jobs.failing, name) then failing = failing + 1 end
  end
end
local running = redis.call('ZCARD', jobs.leases)
return by_name({total = redis.call('HLEN', jobs.table), pending = redis.call('ZCARD', jobs.due),
  overdue = redis.call('ZCOUNT', jobs.due, '-inf', step - 1), waiting = redis.call('HLEN', jobs.runs) - running,
  running = running, failing = failing, abandoned = gone,
  held_up = redis.call('ZRANGEBYSCORE', jobs.held_up, '(' .. now, '+inf', 'LIMIT', 0, 20)})
