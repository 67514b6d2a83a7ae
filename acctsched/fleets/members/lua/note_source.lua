-- args: fleet, error (none after a success)
-- include: fleets/fleet
if args.error then set_field('source_error', args.error) else redis.call('HDEL', fleet_key, 'source_error') end
