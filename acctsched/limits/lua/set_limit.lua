-- Sets or clears an operator's limits on a quota.
-- args: quota, reset, limits ({calls, window, in_flight}, each optional)
-- Returns 1, or nil if there is no such quota.
-- include: storage/store

local key = root .. 'quota:' .. args.quota
if redis.call('EXISTS', key) == 0 then return false end
if args.reset then redis.call('HDEL', key, 'set_calls', 'set_window', 'set_in_flight') end
for field, value in pairs(args.limits) do redis.call('HSET', key, 'set_' .. field, value) end
return 1
