-- A snapshot is all that is stored of one account, on its way to another fleet, layout or backup.
-- include: fleets/records
-- include: fleets/first_runs
-- exports: read_snapshot, write_snapshots

-- Returns the fields of AccountSnapshot in snapshots.py, each false if the account has none.
local function read_snapshot(key, record)
  local due = redis.call('ZSCORE', ns.requested, key) or redis.call('ZSCORE', ns.retry, key)
    or redis.call('ZSCORE', ns.slow, key)
    or (redis.call('ZSCORE', ns.rerun, key) or waitlist.read({key})[1] or false) and tostring(now)
  -- A claim before `not_before` would drop the account from its due set without calling it.
  if due and record and not_before_of(record) > tonumber(due) then due = tostring(not_before_of(record)) end
  return {record = record or false, parked = redis.call('HGET', ns.parked, key),
    cause = redis.call('ZSCORE', ns.failing, key), due = due,
    cursor = redis.call('HGET', cursors, token_of(key)), began = redis.call('HGET', ns.unfinished, key),
    backs_off = due and backoff_ends(key) == tonumber(due) and '1',
    failing_since = redis.call('ZSCORE', ns.failing_since, key), owed_turn = redis.call('HGET', ns.owed_turns, key),
    requested = due and redis.call('ZSCORE', ns.open_requests, key),
    next_in = next_in.has(key)
      and string.format('%.0f', (redis.call('ZSCORE', ns.next_in_turns, key) or step) * args.tick)}
end

local function due_set_for(snapshot)
  -- Copies and removals look for retries only among accounts that have a record.
  return snapshot.backs_off and ns.slow or snapshot.record and ns.retry or ns.requested
end

-- `snapshots` are by key, and each of their fields is optional.
local function write_snapshots(snapshots)
  for key, snapshot in pairs(snapshots) do
    -- A backup may have several snapshots of one account, and the last stands.
    if snapshot.record then
      next_in.cancel({key})
      redis.call('HDEL', ns.records, key)
    end
    local entry = snapshot.next_in and next_in.as_entry(snapshot.record)
    if entry then
      next_in.plan({key}, {entry}, {math.ceil(snapshot.next_in / args.tick)})
      snapshot.record = nil
      unindex_if_regular(key)
    end
    if snapshot.record then redis.call('HSET', ns.records, key, snapshot.record) end
    if snapshot.parked then redis.call('HSET', ns.parked, key, snapshot.parked) end
    if snapshot.record or snapshot.parked then redis.call('ZADD', ns.irregular, 0, key) end
    if snapshot.cause then redis.call('ZADD', ns.failing, snapshot.cause, key) end
    index_age(key)
    if snapshot.due then redis.call('ZADD', due_set_for(snapshot), snapshot.due, key) end
    if snapshot.record and is_owed_first_run(snapshot.record) then redis.call('ZADD', ns.first_runs, now, key) end
    if snapshot.cursor then redis.call('HSET', cursors, token_of(key), snapshot.cursor) end
    if snapshot.began then redis.call('HSET', ns.unfinished, key, snapshot.began) end
    if snapshot.failing_since then redis.call('ZADD', ns.failing_since, snapshot.failing_since, key) end
    if snapshot.requested then redis.call('ZADD', ns.open_requests, snapshot.requested, key) end
    if snapshot.owed_turn then redis.call('HSET', ns.owed_turns, key, snapshot.owed_turn) end
  end
end
