-- args: fleet
-- Returns {sizes} of the slots that hold any account. It is nil if they are too many for one script.
-- include: fleets/survey

return answer({sizes = redis.call('HLEN', ns.sizes) <= 2000 and redis.call('HVALS', ns.sizes)})
