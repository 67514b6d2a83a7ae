-- args: fleet, reason (none resumes, and ends a hold by RetryAfter), ends (optional)
-- include: limits/quota

if not args.reason and (is_paused() or provider.number('hold_until') > now) then set_field('resumed', now) end
redis.call('HDEL', fleet_key, 'paused', 'paused_until')
if args.reason then set_field('paused', args.reason) end
if args.ends then set_field('paused_until', args.ends) end
if not args.reason then provider.set('hold_until', 0) end
