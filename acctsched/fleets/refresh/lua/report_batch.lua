-- Stores a batch's outcomes and hands back what it did not start, in one change. Calls still
-- running stay under the lease as individual accounts, so that they hold up no sweep.
-- args: fleet, space, holder, number (counts this batch's reports), outcomes (how many),
--   succeeded, failed, put_off (accounts), stalls, batch_size,
--   calls_ok, first_failures, repeat_failures, canary (the key of a success): these for the breaker,
--   calls and busy_us (the time that they took), tracebacks (by cause),
--   resume_after (a range: the last key done, unless all are), unstarted (individual keys),
--   running, stuck, deaths (to count against the running account, if it has killed processes)
-- ARGV[2..]: for each outcome its key, verdict, record, a detail and its cause; then keys with their cursors.
--   Verdicts: ok, skipped, failed, failed_slowly or deferred (detail: when to retry, or ''), parked (the reason).
--   An account of a range that has no record and no outcome succeeded.
-- Returns wake-ups, or nil if the lease is lost.
-- include: fleets/wakeups

local batch = read_batch(args.holder)
if not batch then return false end
if batch.reported == args.number then return plan_wakeups() end

redis.call('HINCRBY', fleet_key, 'refreshed', args.succeeded)
redis.call('HINCRBY', fleet_key, 'failed', args.failed)
set_field('batch_size', args.batch_size)
set_field('progress', now)
if args.calls > 0 then
  -- The mean of about the last thousand calls.
  local weight = math.min(1, args.calls / math.min(1000, number('timed_calls') + args.calls))
  set_field('call_us', math.floor(number('call_us') * (1 - weight) + args.busy_us / args.calls * weight + 0.5))
  set_field('timed_calls', number('timed_calls') + args.calls)
end
return_allowance(batch, args.calls + #args.running)
note_calls(args, batch.probe)
if args.stalls > 0 or number('stalls') > 0 then
  set_field('stalls', args.succeeded > 0 and 0 or number('stalls') + args.stalls)
  -- Another batch may have been claimed just before the fleet counted as stalled.
  local is_busy = args.running[1] or redis.call('ZCARD', space .. 'leases') > 1
  set_field('stalled_until', is_busy and now + number('timeout') + 3000 or 0)
end

local function note_whether_fruitless()
  local is_held = provider.number('hold_until') > now
  if args.succeeded > 0 then
    set_field('succeeded_at', now)
    if batch.slot then set_field('served_turn', batch.turn) end
    -- hold_calls.lua judged before this report came.
    if is_held then set_field('line_yields_to', 0) end
  elseif batch.is_in_line and args.put_off > 0 and not is_held then
    set_field('line_yields_to', now + 1)
  end
end

-- Accounts that fail slowly may take a quarter of one process's time ahead of other work.
local function charge_slow_lane()
  local timeout = number('timeout')
  local used_until = math.max(number('slow_share_used_until'), now - 10 * timeout) + 4 * (now - batch.began)
  set_field('slow_share_used_until', math.min(used_until, now + 4 * timeout))
end

local function store_outcomes()
  -- Success in the slot's latest sweep is what the slot's own record says.
  local slot = batch.slot and read_slot(batch.slot)
  local slot_speaks = slot and slot.sweep == batch.sweep
  local any_unfinished = redis.call('EXISTS', space .. 'unfinished') == 1
  local served, slow, not_slow, first_due = {}, {}, {}, math.huge
  local records, flagged, failing, retry, healed, no_retry, dropped = {}, {}, {}, {}, {}, {}, {}
  local aged, any_parked = {}, redis.call('EXISTS', space .. 'parked') == 1
  for i = 2, 5 * args.outcomes, 5 do
    local key, verdict, record, detail = ARGV[i], ARGV[i + 1], ARGV[i + 2], ARGV[i + 3]
    -- An account that a sweep skipped had no record then. If it has one now, a move brought it, and it is newer.
    local is_outdated = verdict == 'skipped' and detail == '' and redis.call('HEXISTS', space .. 'records', key) == 1
    if still_speaks_for(batch, key) and not is_outdated then
      local is_parked = verdict == 'parked' or (any_parked and redis.call('HEXISTS', space .. 'parked', key) == 1)
      -- A refresh that took several calls dates from the first of them.
      local began = verdict == 'ok' and any_unfinished and tonumber(redis.call('HGET', space .. 'unfinished', key) or '')
      if began and began < batch.began then record = '[' .. began .. ']' end
      if verdict == 'ok' and slot_speaks and not is_parked and not (began and began < slot.began) then
        append(dropped, key)
      else
        append(records, key, record)
        append(flagged, 0, key)
        if not is_parked then append(aged, last_success_of(record), key) end
      end
      if verdict == 'ok' then append(healed, key) end
      if verdict == 'failed' or verdict == 'failed_slowly' then append(failing, ARGV[i + 4], key) end
      if verdict == 'deferred' then
        redis.call('HSETNX', space .. 'unfinished', key, batch.began)
        if redis.call('HSETNX', space .. 'waiting_since', key, batch.turn) == 0 then
          delay_sweeps_for(tonumber(detail), tonumber(redis.call('HGET', space .. 'waiting_since', key)))
        end
        first_due = math.min(first_due, tonumber(detail))
      elseif verdict ~= 'skipped' then
        append(served, key)
      end
      if verdict == 'parked' then
        redis.call('HSET', space .. 'parked', key, detail)
        index_age(key)
      end
      local is_slow = verdict == 'failed_slowly'
      if is_slow then append(slow, detail, key) else append(not_slow, key) end
      if is_slow or verdict == 'parked' or detail == '' then append(no_retry, key) else append(retry, detail, key) end
    end
  end
  call_with('HSET', space .. 'records', records)
  call_with('ZADD', space .. 'flagged', flagged)
  call_with('ZADD', space .. 'failing', failing)
  call_with('ZADD', space .. 'retry', retry)
  call_with('HDEL', space .. 'records', dropped)
  call_with('ZREM', space .. 'flagged', dropped)
  call_with('ZADD', space .. 'aged', aged)
  call_with('ZREM', space .. 'aged', dropped)
  call_with('ZREM', space .. 'failing', healed)
  call_with('ZREM', space .. 'retry', no_retry)
  if any_unfinished then call_with('HDEL', space .. 'unfinished', healed) end
  call_with('ZADD', space .. 'slow', slow)
  if not_slow[1] and redis.call('EXISTS', space .. 'slow') == 1 then call_with('ZREM', space .. 'slow', not_slow) end
  end_waiting(served)
  note_retries(retry)
  if first_due < math.huge then draw_lot(first_due) end
end

local function store_tracebacks()
  local name = space .. 'tracebacks'
  for cause, text in pairs(args.tracebacks) do
    if redis.call('HSET', name, cause, text) == 1 and redis.call('HLEN', name) > 100 then
      for _, old in ipairs(redis.call('HKEYS', name)) do
        if redis.call('ZCOUNT', space .. 'failing', old, old) == 0 then redis.call('HDEL', name, old) end
      end
      if redis.call('HLEN', name) > 100 then redis.call('HDEL', name, cause) end
    end
  end
end

local function store_cursors()
  local fields = {}
  for i = 2 + 5 * args.outcomes, #ARGV, 2 do
    if still_speaks_for(batch, ARGV[i]) then append(fields, token_of(ARGV[i]), ARGV[i + 1]) end
  end
  call_with('HSET', cursors, fields)
end

note_whether_fruitless()
if batch.is_in_line then judge_sweep_delay(args.succeeded > 0, args.put_off > 0) end
if batch.lane == 'slow' and not args.running[1] and batch.keys[1] then charge_slow_lane() end
store_outcomes()
store_cursors()
store_tracebacks()
local holders = {}
for _, keys in ipairs({args.running, args.stuck}) do
  for _, key in ipairs(keys) do
    holders[key] = still_speaks_for(batch, key) and args.holder or REMOVED
    -- Before the range is released: until then, this account's implied record is still true.
    if batch.range and holders[key] ~= REMOVED then hold_account(key, args.holder) end
  end
end
release_batch(args.holder, batch)

if batch.range then
  if args.resume_after then put_back(args.resume_after, batch.range.high, batch.deaths) end
  close_sweep_if_done(batch.slot)
elseif args.unstarted[1] then
  local scores = {}
  for i, key in ipairs(batch.keys) do scores[key] = batch.scores[i] end
  local requeued = requeue(args.unstarted, batch.lane, function(key) return scores[key] end)
  if batch.lane == 'retry' then note_retries(requeued) end
end

if next(holders) then
  for key, holder in pairs(holders) do mark_busy(key, holder) end
  call_with('SADD', space .. 'stuck', args.stuck)
  write_batch(args.holder, {keys = args.running, stuck = args.stuck, reported = args.number,
    slot = batch.slot, sweep = batch.sweep, lane = batch.lane, turn = batch.turn, probe = batch.probe,
    worker = batch.worker, began = batch.began, stuck_since = args.stuck[1] and (batch.stuck_since or now),
    is_in_line = batch.is_in_line, deaths = math.max(batch.deaths, args.deaths)})
end
return plan_wakeups()
