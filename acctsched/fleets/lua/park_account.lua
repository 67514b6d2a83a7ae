-- Parks accounts. With no reason it unparks them.
-- args: fleet, namespace, keys, reason
-- Returns how many of them are members.
-- include: fleets/records

refuse_during_copy()
local members = 0
for _, key in ipairs(args.keys) do
  if read_record(key) then
    members = members + 1
    if args.reason then
      redis.call('HSET', ns.parked, key, args.reason)
      redis.call('ZADD', ns.irregular, 0, key)
    else
      redis.call('HDEL', ns.parked, key)
      unindex_if_regular(key)
    end
    index_age(key)
  end
end
return members
