-- A batch is what one lease holds: a `range` of a sweep, or `keys` that are due by themselves.
-- Its `stuck` keys are flagged already, and held only because their calls have not ended.
-- include: fleets/records
-- include: storage/leases

local function read_batch(holder)
  local stored = redis.call('HGET', space .. 'batches', holder)
  return stored and cjson.decode(stored)
end

local function write_batch(holder, batch)
  redis.call('HSET', space .. 'batches', holder, cjson.encode(batch))
  extend_lease(space .. 'leases', holder)
end

-- The keys that this script has released, and that were removed while they were held.
local was_removed = {}

local function release_batch(holder, batch)
  redis.call('HDEL', space .. 'batches', holder)
  redis.call('ZREM', space .. 'leases', holder)
  if batch.range then redis.call('ZREM', space .. 'held', range_member(batch.range)) end
  call_with('SREM', space .. 'stuck', batch.stuck or {})
  for _, keys in ipairs({batch.keys or {}, batch.stuck or {}}) do
    local holders = get_many(space .. 'busy', keys)
    call_with('HDEL', space .. 'busy', keys)
    for i, key in ipairs(keys) do
      was_removed[key] = holders[i] == REMOVED
      if was_removed[key] then unflag_if_plain(key) end
    end
  end
end

-- False for an account that was removed during the batch, even if it was added again.
local function still_speaks_for(batch, key)
  if not batch.range then return redis.call('HGET', space .. 'busy', key) == args.holder end
  return batch.removals == number('removals') or (mark_of(key, batch.sweep) or WAITING) ~= WAITING
end

-- Makes released accounts due again, unless they were removed meanwhile, even if added again.
-- Returns their scores and keys.
local function requeue(keys, lane, score_of)
  local entries = {}
  for _, key in ipairs(keys) do
    if not was_removed[key] then append(entries, score_of(key), key) end
  end
  call_with('ZADD', space .. lane, entries)
  return entries
end

local function recover_expired_batches()
  for _, holder in ipairs(take_expired(space .. 'leases', 20)) do
    local batch = read_batch(holder) or {deaths = 0}
    release_batch(holder, batch)
    if batch.range then put_back(batch.range.low, batch.range.high, batch.deaths + 1) end
    requeue(batch.keys or {}, 'rerun', function() return batch.deaths + 1 end)
  end
end
