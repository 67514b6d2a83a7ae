-- Single accounts, as operators read them.
-- include: fleets/records
-- exports: read_accounts

local function next_due(key)
  local slot = slot_of(key)
  local due = tonumber(redis.call('ZSCORE', ns.turns, slot) or next_turn(slot)) * args.tick
  if is_within(ns.pending_ranges, key) and join_state_of(key, read_slot(slot).sweep) ~= NEW then
    due = math.min(due, tonumber(redis.call('ZSCORE', ns.sweeps, slot) or step) * args.tick)
  end
  if redis.call('ZSCORE', ns.rerun, key) then due = math.min(due, now) end
  for _, due_set in ipairs({ns.requested, ns.retry, ns.slow}) do
    due = math.min(due, tonumber(redis.call('ZSCORE', due_set, key) or due))
  end
  return due
end

-- Returns a row for each key that is a member, with the fields of StoredAccount in order.
local function read_accounts(keys)
  local accounts = {}
  for _, key in ipairs(keys) do
    local record = read_record(key)
    if record then
      append(accounts, {key, record, redis.call('HGET', ns.parked, key), not is_unleased(key), next_due(key),
        redis.call('HGET', cursors, token_of(key))})
    end
  end
  return accounts
end
