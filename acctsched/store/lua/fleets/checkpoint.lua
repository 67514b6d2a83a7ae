-- args: fleet, space, holder, key, cursor
-- Returns 1, or nil if the lease is lost. An account that was removed meanwhile keeps no cursor.
-- include: batches

local batch = read_batch(args.holder)
if not batch then return false end
if still_speaks_for(batch, args.key) then redis.call('HSET', cursors, token_of(args.key), args.cursor) end
return 1
