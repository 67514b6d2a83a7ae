-- A batch is the work under one lease: a `range` of a sweep, or `keys` from the due set named in `lane`. Its
-- `stuck` keys have timed out and their failure is stored. They stay leased until their calls end.
-- include: fleets/records
-- exports: read_batch, write_batch, release_batch, was_removed, still_owns, requeue, make_due_again, recover_batches

local function read_batch(holder)
  local stored = redis.call('HGET', ns.batches, holder)
  return stored and cjson.decode(stored)
end

local function write_batch(holder, batch)
  redis.call('HSET', ns.batches, holder, cjson.encode(batch))
  extend_lease(ns.leases, holder)
end

-- This notes which of the accounts that this script has released were removed while they were leased.
local was_removed = {}

local function release_batch(holder, batch)
  redis.call('HDEL', ns.batches, holder)
  redis.call('ZREM', ns.leases, holder)
  if batch.range then redis.call('ZREM', ns.leased_ranges, range_member(batch.range)) end
  call_in_chunks('SREM', ns.stuck, batch.stuck or {})
  for _, keys in ipairs({batch.keys or {}, batch.stuck or {}}) do
    local holders = get_many(ns.leased_accounts, keys)
    call_in_chunks('HDEL', ns.leased_accounts, keys)
    for i, key in ipairs(keys) do
      was_removed[key] = holders[i] == REMOVED
      if was_removed[key] then unindex_if_regular(key) end
    end
  end
end

-- Returns whether the batch may store an outcome for this account. It may not if the account was removed
--   during the batch, even if it was added again.
local function still_owns(batch, key)
  if batch.removals == number('removals') then return true end
  if not batch.range then return redis.call('HGET', ns.leased_accounts, key) == args.holder end
  return (join_state_of(key, batch.sweep) or NEW) ~= NEW
end

-- Puts released accounts in a due set, except those that were removed. Returns their scores and keys.
local function requeue(keys, due_set, score_of)
  local entries = {}
  for _, key in ipairs(keys) do
    if not was_removed[key] then append(entries, score_of(key), key) end
  end
  call_in_chunks('ZADD', namespace .. due_set, entries)
  return entries
end

local function make_due_again(holder, new_deaths)
  local batch = read_batch(holder) or {deaths = 0}
  local deaths = batch.deaths + new_deaths
  release_batch(holder, batch)
  if batch.range then add_pending_range(batch.range.low, batch.range.high, deaths) end
  -- Only a claim of first runs leaves out the newcomers that have been called since they were listed.
  local is_first_run = batch.lane == FIRST_RUN and deaths == 0
  requeue(batch.keys or {}, is_first_run and FIRST_RUN or RERUN, function() return is_first_run and now or deaths end)
end

-- Makes the work of dead processes due again, with one more death counted against it.
local function recover_batches()
  for _, holder in ipairs(take_expired(ns.leases, 20)) do make_due_again(holder, 1) end
end
