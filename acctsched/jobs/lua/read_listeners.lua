-- Returns {name, kind, subject, after, waiting, oldest, dropped, dropped_at, error, paused, abandoned} for each.
-- include: jobs/table

local found = {}
for _, listener in ipairs(events.listeners()) do
  local name, state = listener.name, read_state(listener.name)
  local counts = read_hash(root.listener .. name)
  append(found, by_name({name = name, kind = listener.kind, subject = listener.subject, after = listener.after,
    waiting = listeners.backlog_of(name), oldest = listeners.oldest_of(name),
    dropped = tonumber(counts[events.FIELDS.dropped] or 0),
    dropped_at = tonumber(counts[events.FIELDS.dropped_at] or ''), error = state.error, paused = state.paused,
    abandoned = is_abandoned(name) or nil}))
end
return found
