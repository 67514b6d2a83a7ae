-- Single accounts, as operators read them.
-- include: fleets/records
-- include: fleets/directory
-- include: fleets/first_runs
-- include: fleets/turn_due
-- exports: read_accounts

local function awaits_first_run(key, record)
  return is_owed_first_run(record)
    and (redis.call('ZSCORE', ns.first_runs, key) or join_state_of(key, read_slot(slot_of(key)).sweep) == NEW)
end

local function stale_after(key, record, has_next_in)
  if has_next_in then return turn_due(key) + args.tick end
  local last_success = last_success_of(record)
  return last_success ~= NEVER_SUCCEEDED and schedules.stale_after(slot_of(key), last_success)
end

-- Returns a row for each key that is a member, with the fields of StoredAccount in order.
local function read_accounts(home_keys)
  local keys, tokens = {}, {}
  for i, key in ipairs(home_keys) do keys[i], tokens[i] = locate(key), token_of(key) end
  local parked, reschedules = read_if_any(get_many, ns.parked, keys), read_if_any(get_many, ns.reschedules, keys)
  local own_cursors, next_ins = read_if_any(get_many, cursors, tokens), read_if_any(get_many, ns.next_in, tokens)
  local causes, failing_since = read_if_any(get_scores, ns.failing, keys), read_if_any(get_scores, ns.failing_since, keys)
  local open_requests = read_if_any(get_scores, ns.open_requests, keys)
  local reruns, requests = read_if_any(get_scores, ns.rerun, keys), read_if_any(get_scores, ns.requested, keys)
  local retries, slow = read_if_any(get_scores, ns.retry, keys), read_if_any(get_scores, ns.slow, keys)
  local entries = waitlist.read(keys)

  local function next_due(i, wanted_slot)
    local due = wanted_slot and next_turn(wanted_slot) * args.tick or slow[i] and backoff_ends(keys[i]) or turn_due(keys[i])
    return math.min(due, reruns[i] and now or due, tonumber(requests[i] or due), tonumber(retries[i] or due),
      tonumber(slow[i] or due))
  end

  local accounts = {}
  for i, key in ipairs(keys) do
    local record = read_record(key)
    if record then
      local wanted_slot, entry = schedules.are_used() and tonumber(reschedules[i] or ''), entries[i]
      local slot = wanted_slot or slot_of(key)
      append(accounts, {key, record, parked[i] or false, not is_unleased(key),
        awaits_first_run(key, record) and now or next_due(i, wanted_slot), own_cursors[i] or false,
        slot, schedules.number_of(slot) > 0 and schedules.of(slot).text or false, stale_after(key, record, next_ins[i]),
        tonumber(causes[i] or '') or false, failing_since[i] or false, open_requests[i] and 1 or 0,
        entry and (waitlist.parse(entry)) or false,
        entry and waitlist.ahead_of(key, entry) or 0})
    end
  end
  return accounts
end
