-- Notes that a live worker has the handlers of these fleets.
-- args: fleets ({name: id type})
-- Returns the names that are not stored.
-- include: storage/store
-- schema: FLEET_FIELDS

local missing = {}
for name, ids in pairs(args.fleets) do
  local stored = redis.call('HGET', root.fleet .. name, FLEET_FIELDS.ids)
  if not stored then
    append(missing, name)
  elseif stored == ids then
    redis.call('HSET', root.fleet .. name, FLEET_FIELDS.announced, now)
  end
end
return missing
