-- Records an event, in the script that causes it, for each listener that wants it. A listener is a job whose
-- runs are its events: see jobs/lua/lib/listeners.lua.
-- include: storage/store
-- schema: LISTENER_FIELDS
-- exports: events

-- `notified` lists the listeners that this script has given an event.
local events = {notified = {}, FIELDS = names_of(LISTENER_FIELDS, '')}
local subscriptions, is_notified = nil, {}
local MOST_RECENT = 100

-- Returns each listener's {name, kind, subject, after, max_backlog}.
function events.listeners()
  if subscriptions then return subscriptions end
  subscriptions = {}
  for name, text in pairs(read_hash(root.listeners)) do
    local listener = decode_table(text) or {}
    listener.name = name
    append(subscriptions, listener)
  end
  return subscriptions
end

-- `subject` is the name of the fleet or job that the event is about.
function events.listeners_of(kind, subject)
  local found = {}
  for _, listener in ipairs(events.listeners()) do
    if listener.kind == kind and (listener.subject or subject) == subject then append(found, listener) end
  end
  return found
end

function events.count_drops(name, count)
  redis.call('HINCRBY', root.listener .. name, events.FIELDS.dropped, count)
  redis.call('HSET', root.listener .. name, events.FIELDS.dropped_at, now)
end

local function add_to_backlog(listener, texts)
  local name, backlog = listener.name, root.events .. listener.name
  call_in_chunks('RPUSH', backlog, texts)
  local waiting = redis.call('LLEN', backlog)
  local excess = math.min(waiting, waiting + redis.call('ZCARD', root.open_events .. name) - listener.max_backlog)
  if excess > 0 then
    redis.call('LTRIM', backlog, excess, -1)
    events.count_drops(name, excess)
  end
  if not is_notified[name] then append(events.notified, name) end
  is_notified[name] = true
end

-- `list` has the fields of each event, but for its id, kind and time. The listeners must be of one kind.
function events.record(listeners, list)
  if not (listeners[1] and list[1]) then return end
  local counter, texts = redis.call('HINCRBY', meta, META.event_counter, #list) - #list, {}
  for i, event in ipairs(list) do
    -- The time keeps ids apart if Redis has lost the counter.
    event.id, event.kind, event.at = string.format('%.0f-%010d', now, counter + i), listeners[1].kind, now
    texts[i] = cjson.encode(event)
  end
  redis.call('LPUSH', root.recent_events, unpack(texts, math.max(1, #texts - MOST_RECENT + 1)))
  redis.call('LTRIM', root.recent_events, 0, MOST_RECENT - 1)
  for _, listener in ipairs(listeners) do add_to_backlog(listener, texts) end
end

-- Returns when a tick should come for this script's events, if it has any. Those of one second share a tick.
function events.due_at() return events.notified[1] and math.ceil(now / 1000) * 1000 end
