-- Returns {name, kind, subject, after, waiting, oldest, dropped, dropped_at, error, paused, abandoned} for each.
-- include: jobs/table

local found = {}
for _, listener in ipairs(events.listeners()) do
  local name, state = listener.name, read_state(listener.name)
  local counts = read_hash(root.listener .. name)
  local oldest = tonumber(listeners.open(name):query('ZRANGE', 0, 0, 'WITHSCORES')[2] or '')
    or (decode_table(redis.call('LINDEX', root.events .. name, 0)) or {}).at
  append(found, by_name({name = name, kind = listener.kind, subject = listener.subject, after = listener.after,
    waiting = listeners.backlog_of(name), oldest = oldest, dropped = tonumber(counts[events.FIELDS.dropped] or 0),
    dropped_at = tonumber(counts[events.FIELDS.dropped_at] or ''), error = state.error, paused = state.paused,
    abandoned = is_abandoned(name) or nil}))
end
return found
