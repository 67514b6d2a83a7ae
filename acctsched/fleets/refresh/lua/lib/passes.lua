-- Follows a pass over the accounts, for `pass_finished`. There are two kinds: 'all' is a `refresh_all`, and 'turn'
-- is one turn of the fleet's own cron. Nothing is stored unless a listener is declared as the pass begins.
--
-- ns.passes has each kind's {id, ok, failed, next_slot}. The id is when a `refresh_all` was asked for, or the
-- step of the cron's match. An account that its sweep left without an outcome is owed to the pass, and is
-- counted when it gets one.
-- include: fleets/batches
-- include: fleets/fleet_events
-- exports: passes

local passes = {}
local OWED = {all = 'owed_to_refresh_all', turn = 'owed_to_cron'}
-- These are scores in those sets. An account that has raised RetryAfter has had its call, so it is not awaited.
local AWAITED, PUT_OFF = 0, 1
local MOST_CHECKED = 200
-- A worker that makes an account due at once goes by its own estimate of the time, which is a little ahead.
local SOON = 1000

local open
local function open_passes()
  if open then return open end
  open = {}
  for kind, text in pairs(read_hash(ns.passes)) do open[kind] = decode_table(text) end
  return open
end

local function store(kind, pass)
  open_passes()[kind] = pass
  if pass then return redis.call('HSET', ns.passes, kind, cjson.encode(pass)) end
  redis.call('HDEL', ns.passes, kind)
  redis.call('UNLINK', ns[OWED[kind]])
end

local function finish(kind, pass)
  store(kind, nil)
  local turn = kind == 'turn' and pass.id * args.tick or nil
  fleet_events.publish('pass_finished', {{ok = pass.ok, failed = pass.failed, scheduled_for = turn}})
end

function passes.begin(kind, id)
  store(kind, nil)
  if fleet_events.listeners_of('pass_finished')[1] then store(kind, {id = id, ok = 0, failed = 0, next_slot = 0}) end
end

-- Returns whether every slot has had its sweep for this turn of the cron, and notes how far that has got.
local function has_swept_all(pass)
  for _ = 1, MOST_CHECKED do
    local slot = filled_slot_from(pass.next_slot)
    if not slot or schedules.number_of(slot) > 0 then return true end
    for _, set in ipairs({ns.turns, ns.sweeps}) do
      if tonumber(redis.call('ZSCORE', set, slot) or math.huge) <= pass.id + slot then return false end
    end
    pass.next_slot = slot + 1
    store('turn', pass)
  end
  return false
end

-- Returns whether the fleet was made during this turn of its cron, too late for its first slot to take part.
local function has_joined_midway(match)
  local first_slot = filled_slot_from(0) or 0
  return tonumber(redis.call('ZSCORE', ns.turns, first_slot) or 0) > match + first_slot
end

-- Call this before a slot's regular sweep opens. A turn that is overtaken by the next merges with it.
function passes.note_turn(slot)
  if schedules.number_of(slot) > 0 or schedules.is_plain(slot) then return end
  local match, pass = select(2, schedules.latest_turn(slot)), open_passes().turn
  -- The second test lets turns begin again after the clock has been put back.
  if fleet.latest_match and match <= number('latest_match') and number('latest_match') <= step then return end
  local is_first_turn = not fleet.latest_match
  set_field('latest_match', match)
  if is_first_turn and has_joined_midway(match) then return end
  if pass and has_swept_all(pass) then finish('turn', pass) end
  passes.begin('turn', match)
end

-- Returns {kind, id} for the pass that a slot's open sweep is part of, or nil.
function passes.of_sweep(slot, is_extra)
  if not is_extra and (schedules.number_of(slot) > 0 or schedules.is_plain(slot)) then return nil end
  local kind = is_extra and 'all' or 'turn'
  local pass = open_passes()[kind]
  local earliest = pass and (is_extra and pass.id or (pass.id + slot) * args.tick)
  return pass and read_slot(slot).began >= earliest and {kind = kind, id = pass.id} or nil
end

-- Returns whether a call of this account is running or is about to be due, so that a pass should wait for it.
local function is_to_be_called(key)
  if redis.call('HEXISTS', ns.parked, key) == 1 or redis.call('SISMEMBER', ns.stuck, key) == 1 then return false end
  if not is_unleased(key) or waitlist.read({key})[1] then return true end
  for _, due_set in ipairs({ns.rerun, ns.requested, ns.slow, ns.retry}) do
    if tonumber(redis.call('ZSCORE', due_set, key) or math.huge) <= now + SOON then return true end
  end
  return false
end

-- Adds a success or a failure to the pass. An account with neither stays owed to it, unless it is parked.
local function count(kind, pass, key, verdict)
  local owed = ns[OWED[kind]]
  if verdict == 'ok' then
    pass.ok = pass.ok + 1
  elseif verdict == 'failed' or verdict == 'failed_apart' then
    pass.failed = pass.failed + 1
  elseif verdict ~= 'parked' then
    return redis.call('ZADD', owed, verdict == 'put_off' and PUT_OFF or AWAITED, key)
  end
  redis.call('ZREM', owed, key)
end

-- Returns what stands in for the verdict of an account that the sweep has passed over, or that is still running.
local function verdict_without_outcome(key, began)
  if redis.call('HEXISTS', ns.parked, key) == 1 then return 'parked' end
  local record = own_record(key)
  if record and last_success_of(record) >= began and not redis.call('ZSCORE', ns.failing, key) then return 'ok' end
  if is_to_be_called(key) then return 'awaited' end
  return redis.call('ZSCORE', ns.failing, key) and 'failed' or 'put_off'
end

-- Most accounts of a range succeed with no outcome of their own. The others are all irregular.
local function count_range(pass, batch, report, verdicts)
  local kind, high = batch.pass.kind, report.resume_after or batch.range.high
  pass.ok = pass.ok + report.succeeded
  for _, key in ipairs(batch.served or {}) do
    if not sorts_before(high, key) then pass.ok = pass.ok + 1 end
  end
  local began = kind == 'all' and pass.id + 1 or (pass.id + batch.slot) * args.tick
  for _, key in ipairs(redis.call('ZRANGEBYLEX', ns.irregular, after(batch.range.low), up_to(high))) do
    local verdict = verdicts[key]
    if verdict ~= 'ok' and still_owns(batch, key) then
      count(kind, pass, key, verdict ~= 'skipped' and verdict or verdict_without_outcome(key, began))
    end
  end
end

-- Call this once a report is stored, and its running calls are leased. `verdicts` are its outcomes', by key.
function passes.note_report(batch, report, verdicts)
  for kind, pass in pairs(open_passes()) do
    local keys = {}
    for key in pairs(verdicts) do append(keys, key) end
    for i, is_owed in ipairs(get_scores(ns[OWED[kind]], keys)) do
      if is_owed and verdicts[keys[i]] ~= 'skipped' then count(kind, pass, keys[i], verdicts[keys[i]]) end
    end
    if batch.pass and batch.pass.kind == kind and batch.pass.id == pass.id then count_range(pass, batch, report, verdicts) end
    store(kind, pass)
  end
end

-- Returns whether the pass must still wait. An awaited account that was parked, or has left its due set without a
-- call, is awaited no longer.
local function awaits_any(owed)
  local keys = redis.call('ZRANGEBYSCORE', owed, AWAITED, AWAITED, 'LIMIT', 0, MOST_CHECKED)
  for _, key in ipairs(keys) do
    if is_to_be_called(key) then return true end
    redis.call('ZADD', owed, PUT_OFF, key)
  end
  return #keys == MOST_CHECKED
end

function passes.finish_if_done()
  for kind, pass in pairs(open_passes()) do
    local is_swept = kind == 'all' and not fleet.pass_from or kind == 'turn' and has_swept_all(pass)
    if is_swept and not awaits_any(ns[OWED[kind]]) then finish(kind, pass) end
  end
end
