-- An account's history, as it goes to another fleet or layout.
-- include: records

-- Returns {record, park reason, when it failed, when it is due by itself, cursor}.
local function read_history(key, record)
  local due = redis.call('ZSCORE', space .. 'asked', key) or redis.call('ZSCORE', space .. 'retry', key)
    or redis.call('ZSCORE', space .. 'rerun', key) and tostring(now)
  -- The last field of a record: before then, a claim would pass the account over.
  local not_before = string.match(record or '', ', (%d+)%]$')
  if due and not_before and tonumber(not_before) > tonumber(due) then due = not_before end
  return {record or false, redis.call('HGET', space .. 'parked', key),
    redis.call('ZSCORE', space .. 'failing', key), due, redis.call('HGET', cursors, token_of(key))}
end

-- `histories` gives {record, parked, failed, due, cursor}, each optional, by key.
local function write_histories(histories)
  for key, history in pairs(histories) do
    if history.record then redis.call('HSET', space .. 'records', key, history.record) end
    if history.parked then redis.call('HSET', space .. 'parked', key, history.parked) end
    if history.record or history.parked then redis.call('ZADD', space .. 'flagged', 0, key) end
    if history.failed then redis.call('ZADD', space .. 'failing', history.failed, key) end
    if history.due then redis.call('ZADD', space .. 'retry', history.due, key) end
    if history.cursor then redis.call('HSET', cursors, token_of(key), history.cursor) end
  end
end
