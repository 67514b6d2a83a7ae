-- An account's history, as it goes to another fleet or layout.
-- include: fleets/records

-- Returns its record, parked (the reason), cause (of its failure), due (when it is due by itself),
-- cursor and began (when its unfinished refresh did). Each is false if it has none.
local function read_history(key, record)
  local due = redis.call('ZSCORE', space .. 'asked', key) or redis.call('ZSCORE', space .. 'retry', key)
    or redis.call('ZSCORE', space .. 'slow', key) or redis.call('ZSCORE', space .. 'rerun', key) and tostring(now)
  -- Before then, a claim would pass the account over.
  if due and record and not_before_of(record) > tonumber(due) then due = tostring(not_before_of(record)) end
  return {record = record or false, parked = redis.call('HGET', space .. 'parked', key),
    cause = redis.call('ZSCORE', space .. 'failing', key), due = due,
    cursor = redis.call('HGET', cursors, token_of(key)), began = redis.call('HGET', space .. 'unfinished', key)}
end

-- `histories` are by key, and each of their fields is optional.
local function write_histories(histories)
  for key, history in pairs(histories) do
    if history.record then redis.call('HSET', space .. 'records', key, history.record) end
    if history.parked then redis.call('HSET', space .. 'parked', key, history.parked) end
    if history.record or history.parked then redis.call('ZADD', space .. 'flagged', 0, key) end
    index_age(key)
    if history.cause then redis.call('ZADD', space .. 'failing', history.cause, key) end
    -- Copies and removals look for retries only among accounts that have a record.
    if history.due then redis.call('ZADD', space .. (history.record and 'retry' or 'asked'), history.due, key) end
    if history.cursor then redis.call('HSET', cursors, token_of(key), history.cursor) end
    if history.began then redis.call('HSET', space .. 'unfinished', key, history.began) end
  end
end
