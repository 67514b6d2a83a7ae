-- args: fleet, holder
-- include: batches

local batch = read_batch(args.holder)
if batch then release_batch(args.holder, batch) end
