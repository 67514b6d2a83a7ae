-- args: fleet, namespace, keys (home keys)
-- Returns the key of each of them that is a member.
-- include: fleets/directory

local found = {}
for _, home_key in ipairs(args.keys) do
  local key = locate(home_key)
  if key ~= home_key or join_state_of(key, 0) then append(found, key) end
end
return found
