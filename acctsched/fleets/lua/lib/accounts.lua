-- Single accounts, as operators read them.
-- include: fleets/records
-- include: fleets/directory
-- exports: turn_due, read_accounts

-- Returns when the account's own turn is, which may be that of an open sweep.
local function turn_due(key)
  local slot = slot_of(key)
  if next_in.has(key) then return (redis.call('ZSCORE', ns.next_in_turns, key) or step) * args.tick end
  local due = tonumber(redis.call('ZSCORE', ns.turns, slot) or next_turn(slot)) * args.tick
  if is_within(ns.pending_ranges, key) and join_state_of(key, read_slot(slot).sweep) ~= NEW then
    due = math.min(due, tonumber(redis.call('ZSCORE', ns.sweeps, slot) or step) * args.tick)
  end
  return due
end

local function next_due(key, wanted_slot)
  local due = wanted_slot and next_turn(wanted_slot) * args.tick or turn_due(key)
  due = not wanted_slot and backoff_ends(key) or due
  if redis.call('ZSCORE', ns.rerun, key) then due = math.min(due, now) end
  for _, due_set in ipairs({ns.requested, ns.retry, ns.slow}) do
    due = math.min(due, tonumber(redis.call('ZSCORE', due_set, key) or due))
  end
  return due
end

local function awaits_first_run(key, record)
  return fleet.first_run == 'now' and record == '[null]' and join_state_of(key, read_slot(slot_of(key)).sweep) == NEW
end

local function stale_after(key, record)
  if next_in.has(key) then return turn_due(key) + args.tick end
  local last_success = last_success_of(record)
  return last_success ~= NEVER_SUCCEEDED and schedules.stale_after(slot_of(key), last_success)
end

-- Returns a row for each key that is a member, with the fields of StoredAccount in order.
local function read_accounts(keys)
  local accounts = {}
  for _, given in ipairs(keys) do
    local key = locate(given)
    local record = read_record(key)
    if record then
      local wanted_slot = schedules.are_used() and tonumber(redis.call('HGET', ns.reschedules, key) or '')
      local slot, entry = wanted_slot or slot_of(key), waitlist.read({key})[1]
      append(accounts, {key, record, redis.call('HGET', ns.parked, key), not is_unleased(key),
        awaits_first_run(key, record) and now or next_due(key, wanted_slot), redis.call('HGET', cursors, token_of(key)),
        slot, schedules.number_of(slot) > 0 and schedules.of(slot).text or false, stale_after(key, record),
        redis.call('ZSCORE', ns.failing_since, key), redis.call('ZSCORE', ns.open_requests, key) and 1 or 0,
        entry and (waitlist.parse(entry)) or false,
        entry and waitlist.ahead_of(key, entry) or 0})
    end
  end
  return accounts
end
