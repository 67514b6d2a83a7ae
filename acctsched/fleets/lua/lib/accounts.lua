-- Single accounts, as operators read them.
-- include: fleets/records

local function next_due(key)
  local slot = slot_of(key)
  local due = tonumber(redis.call('ZSCORE', space .. 'turns', slot) or next_turn(slot)) * args.tick
  if is_within('todo', key) and mark_of(key, read_slot(slot).sweep) ~= WAITING then
    due = math.min(due, tonumber(redis.call('ZSCORE', space .. 'sweeps', slot) or step) * args.tick)
  end
  if redis.call('ZSCORE', space .. 'rerun', key) then due = math.min(due, now) end
  for _, lane in ipairs({'asked', 'retry', 'slow'}) do
    due = math.min(due, tonumber(redis.call('ZSCORE', space .. lane, key) or due))
  end
  return due
end

-- For each key that is a member: {key, record, park reason, 1 if a lease holds it, when it is next due, cursor}.
local function read_accounts(keys)
  local accounts = {}
  for _, key in ipairs(keys) do
    local record = read_record(key)
    if record then
      local held = redis.call('HEXISTS', space .. 'busy', key) == 1 or is_within('held', key)
      append(accounts, {key, record, redis.call('HGET', space .. 'parked', key), held and 1 or 0, next_due(key),
        redis.call('HGET', cursors, token_of(key))})
    end
  end
  return accounts
end
