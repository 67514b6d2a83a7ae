-- args: fleet, latest (to give only so many)
-- Answers with its readings by step, and those by five minutes.
-- include: fleets/survey

return answer(redis.call('LRANGE', root .. 'recent:' .. args.fleet, args.latest and -args.latest or 0, -1),
  args.latest and {} or redis.call('LRANGE', root .. 'day:' .. args.fleet, 0, -1))
