-- args: fleet
-- include: fleet

for _, name in ipairs({'fences', 'pages', 'sizes', 'turns', 'slots', 'sweeps', 'todo', 'held',
  'batches', 'leases', 'busy', 'records', 'parked', 'flagged', 'failing', 'retry', 'asked', 'rerun'}) do
  redis.call('UNLINK', space .. name)
end
redis.call('DEL', fleet_key)
redis.call('SREM', root .. 'fleets', args.fleet)
