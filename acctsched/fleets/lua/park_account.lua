-- args: fleet, space, keys, reason (none unparks)
-- Returns how many of them are members.
-- include: fleets/records

if is_leased('copier') then return redis.error_reply('ACCTSCHED copying') end
local members = 0
for _, key in ipairs(args.keys) do
  if read_record(key) then
    members = members + 1
    if args.reason then
      redis.call('HSET', space .. 'parked', key, args.reason)
      redis.call('ZADD', space .. 'flagged', 0, key)
    else
      redis.call('HDEL', space .. 'parked', key)
      unflag_if_plain(key)
    end
    index_age(key)
  end
end
return members
