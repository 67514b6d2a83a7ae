-- Notes how the fleet's source last ended.
-- args: fleet, error (none after a success)
-- include: fleets/fleet
if args.error then set_field('source_error', args.error) else fleet_hash.delete('source_error') end
