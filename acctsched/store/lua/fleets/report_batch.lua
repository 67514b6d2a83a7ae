-- Stores a batch's outcomes and hands back what it did not start, in one change. Calls still
-- running stay under the lease as individual accounts, so that they hold up no sweep.
-- args: fleet, space, holder, number (counts this batch's reports), succeeded, failed, batch_size,
--   resume_after (a range: the last key done, unless all are), unstarted (individual keys),
--   running, stuck, alone (the running account is known to kill processes)
-- ARGV[2..]: key, verdict (ok, failed or skipped), record, retry instant or '', for each outcome.
--   An account of a range that has no record and no outcome succeeded.
-- Returns wake-ups, or nil if the lease is lost.
-- include: wakeups

local batch = read_batch(args.holder)
if not batch then return false end
if batch.reported == args.number then return plan_wakeups() end

redis.call('HINCRBY', fleet_key, 'refreshed', args.succeeded)
redis.call('HINCRBY', fleet_key, 'failed', args.failed)
set_field('batch_size', args.batch_size)

-- False for an account that was removed during the batch, even if it was added again.
local function is_unchanged(key)
  if not batch.range then return redis.call('HGET', space .. 'busy', key) == args.holder end
  return batch.removals == number('removals') or (mark_of(key, batch.sweep) or WAITING) ~= WAITING
end

local function store_outcomes()
  -- Success in the slot's latest sweep is what the slot's own record says.
  local slot_speaks = batch.slot and read_slot(batch.slot).sweep == batch.sweep
  local records, flagged, failing, retry, healed, no_retry, dropped = {}, {}, {}, {}, {}, {}, {}
  for i = 2, #ARGV, 4 do
    local key, verdict, retry_at = ARGV[i], ARGV[i + 1], ARGV[i + 3]
    if is_unchanged(key) then
      if verdict == 'ok' and slot_speaks and redis.call('HEXISTS', space .. 'parked', key) == 0 then
        append(dropped, key)
      else
        append(records, key, ARGV[i + 2])
        append(flagged, 0, key)
      end
      if verdict == 'ok' then append(healed, key) end
      if verdict == 'failed' then append(failing, now, key) end
      if retry_at == '' then append(no_retry, key) else append(retry, retry_at, key) end
    end
  end
  call_with('HSET', space .. 'records', records)
  call_with('ZADD', space .. 'flagged', flagged)
  call_with('ZADD', space .. 'failing', failing)
  call_with('ZADD', space .. 'retry', retry)
  call_with('HDEL', space .. 'records', dropped)
  call_with('ZREM', space .. 'flagged', dropped)
  call_with('ZREM', space .. 'failing', healed)
  call_with('ZREM', space .. 'retry', no_retry)
end

store_outcomes()
local holders = {}
for _, keys in ipairs({args.running, args.stuck}) do
  for _, key in ipairs(keys) do
    holders[key] = is_unchanged(key) and args.holder or REMOVED
    -- Before the range is released: until then, this account's implied record is still true.
    if batch.range and holders[key] ~= REMOVED then hold_account(key, args.holder) end
  end
end
release_batch(args.holder, batch)

if batch.range then
  if args.resume_after then put_back(args.resume_after, batch.range.high, batch.deaths) end
  close_sweep_if_done(batch.slot)
else
  requeue(args.unstarted, batch.lane or 'rerun', batch.since or batch.deaths)
end

if args.running[1] or args.stuck[1] then
  for key, holder in pairs(holders) do mark_busy(key, holder) end
  write_batch(args.holder, {keys = args.running, stuck = args.stuck, reported = args.number,
    slot = batch.slot, sweep = batch.sweep, lane = batch.lane, since = batch.since,
    deaths = math.max(batch.deaths, args.alone and 1 or 0)})
end
return plan_wakeups()
