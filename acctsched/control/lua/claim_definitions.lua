-- Gives each definition to the live worker that started last, of those that have it in their code.
-- args: started (when the worker did, which identifies it), names, leaving
-- Returns the names that this worker defines.
-- include: storage/store

local definers, seen = root.definers, root.definers_seen
local function forget(worker)
  redis.call('ZREMRANGEBYSCORE', definers, worker, worker)
  redis.call('ZREM', seen, worker)
end

if args.leaving then return forget(args.started) end
local silence = SILENT_STEPS * args.tick
for _, range in ipairs({{'-inf', now - silence}, {now + silence, '+inf'}}) do
  for _, worker in ipairs(redis.call('ZRANGEBYSCORE', seen, range[1], range[2])) do forget(worker) end
end
redis.call('ZADD', seen, now, args.started)

local own = {}
for _, name in ipairs(args.names) do
  if tonumber(redis.call('ZSCORE', definers, name) or 0) <= args.started then
    redis.call('ZADD', definers, args.started, name)
    append(own, name)
  end
end
return own
