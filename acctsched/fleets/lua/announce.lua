-- Notes that a live worker has the handlers of these fleets.
-- args: fleets ({name: id type})
-- Returns the names that are not stored.
-- include: storage/store

local missing = {}
for name, ids in pairs(args.fleets) do
  local stored = redis.call('HGET', root .. 'fleet:' .. name, 'ids')
  if not stored then
    append(missing, name)
  elseif stored == ids then
    redis.call('HSET', root .. 'fleet:' .. name, 'announced', now)
  end
end
return missing
