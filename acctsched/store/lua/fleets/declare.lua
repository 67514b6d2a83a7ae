-- Stores a fleet's definition. The layout of accounts that are already stored stays as it is.
-- args: fleet, definition, layout (with an unused space), overwrite
-- include: store

local fleet_key = root .. 'fleet:' .. args.fleet
local space = redis.call('HGET', fleet_key, 'space')
if space and not args.overwrite then return end

local fields = {}
for field, value in pairs(args.definition) do append(fields, field, value) end
if not space then
  append(fields, 'created', now)
  append(fields, 'space', args.space)
end
if not space or redis.call('EXISTS', root .. space .. ':fences', root .. space .. ':sweeps') == 0 then
  for field, value in pairs(args.layout) do append(fields, field, value) end
end
call_with('HSET', fleet_key, fields)
redis.call('SADD', root .. 'fleets', args.fleet)
stamp_store()
