-- Stores a batch's outcomes and hands back what it did not start, in one change. Calls that are still running
-- stay under the lease as individual accounts, so that they hold up no sweep.
-- args: fleet, namespace, holder, and the fields of Report in claims.py, with `outcomes` as a count
-- ARGV[2..]: the fields of each Outcome, with its record's last success after them; then keys with their
--   cursors. An account of a range that has no record and no outcome succeeded.
-- Returns the wake-ups, or nil if the lease is lost.
-- include: fleets/wakeups
-- include: fleets/served_turns
-- include: fleets/reschedules
-- include: fleets/failures

local OUTCOME_FIELDS = 6

local batch = read_batch(args.holder)
if not batch then return false end
-- The caller repeats a report whose reply was lost.
if batch.reported == args.number then return plan_wakeups() end

set_field('refreshed', number('refreshed') + args.succeeded)
set_field('failed', number('failed') + args.failed)
set_field('batch_size', args.batch_size)
set_field('progress', now)
if args.calls > 0 then
  -- `call_us` is the mean of about the last thousand calls.
  local weight = math.min(1, args.calls / math.min(1000, number('timed_calls') + args.calls))
  set_field('call_us', math.floor(number('call_us') * (1 - weight) + args.busy_us / args.calls * weight + 0.5))
  set_field('timed_calls', number('timed_calls') + args.calls)
end
breaker.return_allowance(batch, args.calls + #args.running)
local function last_error()
  for i = OUTCOME_FIELDS * (args.outcomes - 1) + 2, 2, -OUTCOME_FIELDS do
    if string.find(ARGV[i + 1], '^failed') then return error_of(ARGV[i + 2]) end
  end
end
breaker.note_calls(args, batch.probe, last_error)
if args.stalls > 0 or number('stalls') > 0 then
  set_field('stalls', args.succeeded > 0 and 0 or number('stalls') + args.stalls)
  -- Another batch may have been claimed just before the fleet counted as stalled.
  local is_busy = args.running[1] or redis.call('ZCARD', ns.leases) > 1
  set_field('stalled_until', is_busy and stall.longest_until() or 0)
end

-- The line yields to other work after a try in which none of its accounts got through.
local function update_line_priority()
  if args.succeeded > 0 then
    set_field('succeeded_at', now)
    if batch.slot then set_field('served_turn', batch.turn) end
    -- This success came before the hold, so the line need not yield.
    if is_on_hold() then set_field('line_yields_to', 0) end
  elseif batch.is_in_line and args.put_off > 0 and not is_on_hold() then
    set_field('line_yields_to', now + 1)
  end
end

-- Accounts that fail slowly may take a quarter of one process's time ahead of other work.
local function charge_slow_share()
  local timeout = number('timeout')
  local used_until = math.max(number('slow_share_used_until'), now - 10 * timeout) + 4 * (now - batch.began)
  set_field('slow_share_used_until', math.min(used_until, now + 4 * timeout))
end

-- This has the start of each refresh that has ended after taking several calls.
local began_earlier = {}
-- This has the verdict of each outcome that is stored, by key.
local verdicts = {}

-- Closes the `refresh_now` requests of these accounts, but not of one that was requested again since its claim.
local function end_requests(keys)
  if not keys[1] or redis.call('EXISTS', ns.open_requests) == 0 then return end
  local ended = {}
  for i, is_due in ipairs(get_scores(ns.requested, keys)) do
    if not is_due then append(ended, keys[i]) end
  end
  call_in_chunks('ZREM', ns.open_requests, ended)
end

-- Sorts the outcomes into lists, so that each Redis key then takes one command for all of them.
local function store_outcomes()
  local slot = batch.slot and read_slot(batch.slot)
  local is_latest_sweep = slot and slot.sweep == batch.sweep
  local any_unfinished = redis.call('EXISTS', ns.unfinished) == 1
  local served, slow, not_slow, first_due = {}, {}, {}, math.huge
  local records, irregular, failing, retry, healed, no_retry, dropped = {}, {}, {}, {}, {}, {}, {}
  local waitlisted, entries, answered, parks, parked = {}, {}, {}, {}, {}
  -- `stood_for` has, by key, the step of a turn that a success has served ahead of that turn's sweep.
  local stored, stood_for, by_age, any_parked = {}, {}, {}, redis.call('EXISTS', ns.parked) == 1
  for i = 2, OUTCOME_FIELDS * args.outcomes, OUTCOME_FIELDS do
    local key, verdict, record, detail, cause, last_success = unpack(ARGV, i, i + OUTCOME_FIELDS - 1)
    -- An account that a sweep skipped had no record then. If it has one now, a move brought it, and it is newer.
    local is_outdated = verdict == 'skipped' and detail == '' and own_record(key)
    if still_owns(batch, key) and not is_outdated then
      append(stored, key)
      verdicts[key] = verdict
      local is_parked = verdict == 'parked' or (any_parked and redis.call('HEXISTS', ns.parked, key) == 1)
      -- A refresh that took several calls dates from the first of them.
      local began = verdict == 'ok' and any_unfinished and tonumber(redis.call('HGET', ns.unfinished, key) or '')
      if began and began < batch.began then record, last_success, began_earlier[key] = '[' .. began .. ']', began, began end
      if verdict == 'ok' and detail ~= '' and last_success + 0 >= detail * args.tick then stood_for[key] = tonumber(detail) end
      -- An account that succeeds for the turn of its slot's latest sweep needs no record, as the slot's times are right for it.
      local has_slots_times = is_latest_sweep and not stood_for[key] and not (began and began < slot.began)
      if verdict == 'ok' and has_slots_times and not is_parked then
        append(dropped, key)
      else
        append(records, key, record)
        append(irregular, 0, key)
        if not is_parked then append(by_age, age_score(key, last_success), key) end
      end
      if verdict == 'ok' then append(healed, key) end
      if verdict ~= 'skipped' and verdict ~= 'waitlisted' then append(answered, key) end
      if verdict == 'failed' or verdict == 'failed_apart' then append(failing, {key = key, cause = cause, record = record}) end
      if verdict == 'put_off' then
        redis.call('HSETNX', ns.unfinished, key, batch.began)
        if redis.call('HSETNX', ns.waiting_since, key, batch.turn) == 0 then
          sweep_delay.begin(tonumber(detail), tonumber(redis.call('HGET', ns.waiting_since, key)), slot_of(key))
        end
        first_due = math.min(first_due, tonumber(detail))
      elseif verdict == 'waitlisted' and not is_parked then
        redis.call('HSETNX', ns.unfinished, key, batch.began)
        -- An account that has had its turn goes to the back, or one that never finishes would starve the others.
        local has_had_turn = batch.lane == WAITLIST and cause == '1'
        redis.call(has_had_turn and 'HSET' or 'HSETNX', ns.waiting_since, key, has_had_turn and now + 1 or batch.turn)
        append(waitlisted, key)
        append(entries, waitlist.entry(detail, tonumber(redis.call('HGET', ns.waiting_since, key))))
      elseif verdict ~= 'skipped' then
        append(served, key)
      end
      if verdict == 'parked' then
        if redis.call('HSET', ns.parked, key, detail) == 1 then append(parks, {key = key, error = detail}) end
        redis.call('ZREM', ns.open_requests, key)
      end
      if is_parked then append(parked, key) end
      local is_slow = verdict == 'failed_apart'
      if is_slow then append(slow, detail, key) else append(not_slow, key) end
      local has_retry = detail ~= '' and (verdict == 'failed' or verdict == 'put_off' or verdict == 'skipped')
      if has_retry then append(retry, detail, key) else append(no_retry, key) end
    end
  end
  failures.add(failing)
  failures.clear(healed)
  fleet_events.publish('account_parked', parks)
  end_requests(answered)
  if batch.slot then served_turns.forget(stored) end
  for key, turn in pairs(stood_for) do served_turns.note(key, turn) end
  next_in.cancel(stored)
  waitlist.remove(stored)
  waitlist.add(waitlisted, entries)
  call_in_chunks('HSET', ns.records, records)
  call_in_chunks('ZADD', ns.irregular, irregular)
  call_in_chunks('ZADD', ns.retry, retry)
  call_in_chunks('HDEL', ns.records, dropped)
  call_in_chunks('ZREM', ns.irregular, dropped)
  call_in_chunks('ZADD', ns.by_age, by_age)
  call_in_chunks('ZREM', ns.by_age, dropped)
  for _, key in ipairs(parked) do index_age(key) end
  if healed[1] and redis.call('EXISTS', ns.owed_turns) == 1 then call_in_chunks('HDEL', ns.owed_turns, healed) end
  call_in_chunks('ZREM', ns.retry, no_retry)
  if any_unfinished then call_in_chunks('HDEL', ns.unfinished, healed) end
  call_in_chunks('ZADD', ns.slow, slow)
  if not_slow[1] and redis.call('EXISTS', ns.slow) == 1 then call_in_chunks('ZREM', ns.slow, not_slow) end
  line.remove(served)
  line.note_retries(retry)
  if first_due < math.huge then draw_lot(first_due) end
end

-- These accounts have succeeded. Any that had a record has an outcome too, which is stored by now.
local function store_next_in(given)
  local keys, entries, turns = {}, {}, {}
  local parked = read_if_any(get_many, ns.parked, given.keys)
  local claimed_at = string.format('%.0f,', batch.began)
  for i, key in ipairs(given.keys) do
    if still_owns(batch, key) then
      local entry = (began_earlier[key] and began_earlier[key] .. ',' or claimed_at) .. given.intervals[i]
      if parked[i] then
        redis.call('HSET', ns.records, key, next_in.as_record(entry))
      else
        keys[#keys + 1], entries[#keys + 1], turns[#keys + 1] = key, entry, given.turns[i]
      end
    end
  end
  if redis.call('EXISTS', ns.irregular) == 1 then
    call_in_chunks('HDEL', ns.records, keys)
    for _, set in ipairs({ns.irregular, ns.by_age}) do call_in_chunks('ZREM', set, keys) end
  end
  served_turns.forget(keys)
  next_in.plan(keys, entries, turns)
end

-- Keeps a traceback for up to MOST causes. Those that no account has any more make room.
local function store_tracebacks()
  local MOST, is_pruned = 100, false
  local function has_room()
    if not is_pruned and redis.call('HLEN', ns.tracebacks) >= MOST then
      is_pruned = true
      for _, old in ipairs(redis.call('HKEYS', ns.tracebacks)) do
        if redis.call('ZCOUNT', ns.failing, old, old) == 0 then
          for _, hash in ipairs({ns.tracebacks, ns.origins}) do redis.call('HDEL', hash, old) end
        end
      end
    end
    return redis.call('HLEN', ns.tracebacks) < MOST
  end
  for cause, texts in pairs(args.tracebacks) do
    if redis.call('HEXISTS', ns.tracebacks, cause) == 1 or has_room() then
      redis.call('HSET', ns.tracebacks, cause, texts[1])
      redis.call('HSET', ns.origins, cause, texts[2])
    end
  end
end

local function store_cursors()
  local fields = {}
  for i = 2 + OUTCOME_FIELDS * args.outcomes, #ARGV, 2 do
    if still_owns(batch, ARGV[i]) then append(fields, token_of(ARGV[i]), ARGV[i + 1]) end
  end
  call_in_chunks('HSET', cursors, fields)
end

-- Returns, by key, the holder that each running or stuck account is to have once the batch is released.
local function lease_running_calls()
  local holders = {}
  for _, keys in ipairs({args.running, args.stuck}) do
    for _, key in ipairs(keys) do
      holders[key] = still_owns(batch, key) and args.holder or REMOVED
      -- The account is leased before its range is released, while its slot still implies its true record.
      if batch.range and holders[key] ~= REMOVED then lease_account(key, args.holder) end
    end
  end
  return holders
end

local function hand_back_to_waitlist()
  local is_unstarted, keys, entries = {}, {}, {}
  for _, key in ipairs(args.unstarted) do is_unstarted[key] = true end
  for i, key in ipairs(batch.keys) do
    if is_unstarted[key] and not was_removed[key] then keys[#keys + 1], entries[#keys + 1] = key, batch.scores[i] end
  end
  waitlist.add(keys, entries)
end

local function hand_back_to_due_set()
  local scores, unstarted = {}, {}
  for i, key in ipairs(batch.keys) do scores[key] = batch.score or batch.scores[i] end
  for _, key in ipairs(args.unstarted) do
    -- A park ends an account's `next_in`, even under a lease.
    if batch.lane ~= NEXT_IN or next_in.has(key) then append(unstarted, key) end
  end
  local requeued = requeue(unstarted, batch.lane, function(key) return scores[key] end)
  if batch.lane == RETRY then line.note_retries(requeued) end
end

update_line_priority()
if batch.is_in_line then sweep_delay.judge(args.succeeded > 0, args.put_off > 0) end
if batch.lane == SLOW and not args.running[1] and batch.keys[1] then charge_slow_share() end
if batch.lane == WAITLIST and number('concurrency') == 1 then
  -- Calls that wait between their takes may have a quarter of a process's time ahead of other work.
  set_field('waitlist_yields_until', now + math.min(3 * (now - batch.began), 30000))
end
if batch.paced and (args.resume_after or args.unstarted[1]) then
  pacing.note_handed_back(batch.began, math.max(0, batch.paced - args.calls * number('bulk') - #args.running))
end
store_outcomes()
if args.next_in.keys[1] then store_next_in(args.next_in) end
store_cursors()
store_tracebacks()
local holders = lease_running_calls()
release_batch(args.holder, batch)
if batch.range then
  if args.resume_after then add_pending_range(args.resume_after, batch.range.high, batch.deaths) end
  close_sweep_if_done(batch.slot)
elseif args.unstarted[1] then
  if batch.lane == WAITLIST then hand_back_to_waitlist() else hand_back_to_due_set() end
end

if batch.waiters and not args.running[1] then releases.end_waiters(batch.waiters) end
if next(holders) then
  for key, holder in pairs(holders) do set_holder(key, holder) end
  call_in_chunks('SADD', ns.stuck, args.stuck)
  write_batch(args.holder, {keys = args.running, stuck = args.stuck, reported = args.number,
    slot = batch.slot, sweep = batch.sweep, lane = batch.lane, turn = batch.turn, probe = batch.probe,
    worker = batch.worker, began = batch.began, stuck_since = args.stuck[1] and (batch.stuck_since or now),
    is_in_line = batch.is_in_line, waiters = batch.waiters, deaths = math.max(batch.deaths, args.deaths)})
end
passes.note_report(batch, args, verdicts)
if schedules.are_used() and not is_leased('copier') and redis.call('EXISTS', ns.reschedules) == 1 then
  -- The next tick makes any changes that this leaves.
  apply_reschedules(batch.keys or redis.call('HRANDFIELD', ns.reschedules, 100))
  if batch.stuck then apply_reschedules(batch.stuck) end
end
return plan_wakeups()
