-- Stores a fleet's definition. The layout of accounts that are already stored stays as it is.
-- args: fleet, definition, layout, space (an unused one), limits (of its quota), overwrite
-- include: storage/store

local fleet_key = root .. 'fleet:' .. args.fleet
local space = redis.call('HGET', fleet_key, 'space')
if space and not args.overwrite then return end

local fields = {}
for field, value in pairs(args.definition) do append(fields, field, value) end
if not space then
  append(fields, 'created', now)
  append(fields, 'space', args.space)
end
local own = root .. (space or args.space)
if redis.call('EXISTS', own .. ':fences', own .. ':sweeps', own .. ':leases') == 0 then
  for field, value in pairs(args.layout) do append(fields, field, value) end
end
call_with('HSET', fleet_key, fields)
local quota = root .. 'quota:' .. args.definition.quota
if args.definition.quota ~= '' and (args.overwrite or redis.call('HEXISTS', quota, 'calls') == 0) then
  for field, value in pairs(args.limits) do redis.call('HSET', quota, field, value) end
end
if args.definition.breaker == 0 then redis.call('HDEL', fleet_key, 'allowance') end
redis.call('SADD', root .. 'fleets', args.fleet)
stamp_store()
