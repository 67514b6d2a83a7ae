-- Returns {all, pending, overdue, runs not started, running, failing, names that have left the code}.
-- include: jobs/table

local gone, failing = {}, redis.call('ZCARD', jobs .. 'failing')
for _, name in ipairs(redis.call('ZRANGE', jobs .. 'declared', 0, 199)) do
  if not has_left_code(name) then break end
  if redis.call('HEXISTS', jobs .. 'table', name) == 1 then
    append(gone, name)
    if not redis.call('ZSCORE', jobs .. 'failing', name) then failing = failing + 1 end
  end
end
local running = redis.call('ZCARD', jobs .. 'leases')
return {redis.call('HLEN', jobs .. 'table'), redis.call('ZCARD', jobs .. 'due'),
  redis.call('ZCOUNT', jobs .. 'due', '-inf', step - 1), redis.call('HLEN', jobs .. 'runs') - running,
  running, failing, gone}
