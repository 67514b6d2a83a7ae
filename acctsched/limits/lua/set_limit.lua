-- Sets or clears an operator's limits on a quota.
-- args: quota, reset, limits ({calls, window, in_flight}, each optional)
-- Returns 1, or nil if there is no such quota.
-- include: limits/limits

local quota = open_quota(args.quota)
if not next(quota.fields) then return false end
if args.reset then quota.delete('set_calls', 'set_window', 'set_in_flight') end
for field, value in pairs(args.limits) do quota.set('set_' .. field, value) end
return 1
