-- args: fleet
-- Returns {sizes}: the slots that hold any account, and how many. It is nil if they are too many for one script.
-- include: fleets/survey

return answer({sizes = redis.call('HLEN', ns.sizes) <= 2000 and redis.call('HGETALL', ns.sizes)})
