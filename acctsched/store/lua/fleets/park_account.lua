-- args: fleet, space, key, reason (none unparks)
-- Returns 1, or nil if the account is not a member.
-- include: records

if is_leased('copier') then return redis.error_reply('ACCTSCHED copying') end
if not read_record(args.key) then return false end
if args.reason then
  redis.call('HSET', space .. 'parked', args.key, args.reason)
  redis.call('ZADD', space .. 'flagged', 0, args.key)
else
  redis.call('HDEL', space .. 'parked', args.key)
  unflag_if_plain(args.key)
end
index_age(args.key)
return 1
