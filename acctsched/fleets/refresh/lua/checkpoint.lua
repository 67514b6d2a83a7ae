-- Saves a cursor in the middle of a call.
-- args: fleet, namespace, holder, key, cursor
-- Returns 1, or nil if the lease is lost. An account that was removed meanwhile keeps no cursor.
-- include: fleets/batches
-- include: fleets/line

local batch = read_batch(args.holder)
if not batch then return false end
if not still_owns(batch, args.key) then return 1 end
redis.call('HSET', cursors, token_of(args.key), args.cursor)
-- A later call may go on from this cursor. Its `last_success` must be the start of this call, or it would
-- hide what changed in between.
if redis.call('HSETNX', ns.unfinished, args.key, batch.began) == 1 then give_own_record(args.key) end
-- The provider has served this account, so it leaves the line.
line.remove({args.key})
return 1
