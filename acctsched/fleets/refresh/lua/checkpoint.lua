-- Saves a cursor in the middle of a call.
-- args: fleet, space, holder, key, cursor
-- Returns 1, or nil if the lease is lost. An account that was removed meanwhile keeps no cursor.
-- include: fleets/batches
-- include: fleets/line

local batch = read_batch(args.holder)
if not batch then return false end
if not still_speaks_for(batch, args.key) then return 1 end
redis.call('HSET', cursors, token_of(args.key), args.cursor)
-- A later call may go on from this cursor, and its success must not hide what changed since this one began.
if redis.call('HSETNX', space .. 'unfinished', args.key, batch.began) == 1 then give_own_record(args.key) end
-- An account that has got through has had its turn.
end_waiting({args.key})
return 1
