-- Returns name, when it was last seen and its details (JSON) for each live worker, as rows.
-- include: storage/store

local seen = redis.call('ZRANGEBYSCORE', root.workers, now - SILENT_STEPS * args.tick, '+inf', 'WITHSCORES')
local rows = {}
for i = 1, #seen, 2 do
  local details = redis.call('HGET', root.worker_details, seen[i])
  if details then append(rows, {seen[i], tonumber(seen[i + 1]), details}) end
end
return rows
