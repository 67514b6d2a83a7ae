-- Pauses a fleet. With no reason it resumes the fleet, and also ends a hold.
-- args: fleet, reason, ends (optional)
-- include: limits/quota

if not args.reason and (is_paused() or is_on_hold()) then set_field('resumed', now) end
fleet_hash.delete('paused', 'paused_until')
if args.reason then set_field('paused', args.reason) end
if args.ends then set_field('paused_until', args.ends) end
if not args.reason then quotas.end_holds() end
