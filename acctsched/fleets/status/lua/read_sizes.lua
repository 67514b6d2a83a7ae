-- args: fleet
-- Answers with the sizes of the slots that hold any account, or nil if they are too many for one script.
-- include: fleets/survey

return answer(redis.call('HLEN', space .. 'sizes') <= 2000 and redis.call('HVALS', space .. 'sizes'))
