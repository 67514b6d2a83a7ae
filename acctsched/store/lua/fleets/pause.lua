-- args: fleet, reason (none resumes), ends (optional)
-- include: fleet

redis.call('HDEL', fleet_key, 'paused', 'paused_until')
if args.reason then set_field('paused', args.reason) end
if args.ends then set_field('paused_until', args.ends) end
