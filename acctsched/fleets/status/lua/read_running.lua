-- args: fleet
-- Answers with {worker, since, slot, keys held by themselves, since when any is stuck} for each live lease.
-- Returns nil if there is none.
-- include: fleets/survey
-- include: fleets/batches

local running = {}
for _, holder in ipairs(redis.call('ZRANGEBYSCORE', space .. 'leases', now, '+inf', 'LIMIT', 0, 500)) do
  local batch = read_batch(holder) or {}
  local keys = {}
  for _, list in ipairs({batch.stuck or {}, batch.keys or {}}) do
    for i = 1, math.min(#list, 10 - #keys) do append(keys, list[i]) end
  end
  if batch.worker then
    append(running, {batch.worker, batch.began, batch.slot or false, keys, (batch.stuck or {})[1] and (batch.stuck_since or batch.began) or false})
  end
end
return running[1] and answer(running)
