-- args: at, opens_step (a step's first instant, which an earlier alarm would not book again)
-- Returns the alarm to send, if any.
-- include: alarm

if not args.opens_step then return book_alarm(args.at) end
if tonumber(redis.call('HGET', meta, 'step_alarm') or '') == args.at then return false end
redis.call('HSET', meta, 'step_alarm', args.at)
return {args.at, math.max(0, args.at - now)}
