-- args: fleet, latest (to give only so many)
-- Returns {recent, day}: its readings for each step, and for every five minutes.
-- include: fleets/survey

return answer({recent = redis.call('LRANGE', root.recent .. args.fleet, args.latest and -args.latest or 0, -1),
  day = args.latest and {} or redis.call('LRANGE', root.day .. args.fleet, 0, -1)})
