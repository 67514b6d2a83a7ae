-- args: fleet
-- Returns {batches}, or nil if no lease is live. Each batch is {worker, since, slot, keys (a few of those
--   that are leased by themselves), stuck_since}.
-- include: fleets/survey
-- include: fleets/batches

local running = {}
for _, holder in ipairs(redis.call('ZRANGEBYSCORE', ns.leases, now, '+inf', 'LIMIT', 0, 500)) do
  local batch = read_batch(holder) or {}
  local keys = {}
  for _, list in ipairs({batch.stuck or {}, batch.keys or {}}) do
    for i = 1, math.min(#list, 10 - #keys) do append(keys, list[i]) end
  end
  if batch.worker then
    append(running, by_name({worker = batch.worker, since = batch.began, slot = batch.slot, keys = keys,
      stuck_since = (batch.stuck or {})[1] and (batch.stuck_since or batch.began)}))
  end
end
return running[1] and answer({batches = running})
