-- A listener is a job with no turns, whose timing says which events it is `on`. Its events wait in the list
-- root.events, and are opened as runs a few hundred at a time. Such a run has its `event`. There can be very many,
-- so they are in root.open_events rather than in their job's list of open runs.
-- include: storage/buffers
-- include: runtime/events
-- exports: listeners

local listeners = {}
-- This is LISTENER_PREFIX of jobs/definition.py.
local TASK_PREFIX = 'acctsched.listener:'

-- Returns the name of the listener that a lane is for, or nil.
function listeners.of_lane(lane)
  local _, last = string.find(lane, '\t' .. TASK_PREFIX, 1, true)
  return last and string.match(lane, '^[^\t]*', last + 1)
end

function listeners.has(name) return redis.call('HEXISTS', root.listeners, name) == 1 end

function listeners.lane_of(name) return redis.call('HGET', root.listener .. name, events.FIELDS.lane) end

function listeners.set_lane(name, lane)
  if listeners.has(name) then redis.call('HSET', root.listener .. name, events.FIELDS.lane, lane) end
end

-- These sorted sets have a listener's open runs, by the time of their event, and those of them that have failed.
function listeners.open(name) return sorted_set_buffer(root.open_events .. name) end
function listeners.retrying(name) return sorted_set_buffer(root.retrying_events .. name) end

function listeners.backlog_of(name) return redis.call('LLEN', root.events .. name) + listeners.open(name):query('ZCARD') end

-- Returns the time of the oldest event that a listener has yet to handle, or nil.
function listeners.oldest_of(name)
  return tonumber(listeners.open(name):query('ZRANGE', 0, 0, 'WITHSCORES')[2] or '')
    or (decode_table(redis.call('LINDEX', root.events .. name, 0)) or {}).at
end

local function has_lost_its_queue(name)
  local queue, workers = string.match(listeners.lane_of(name) or '', '^[^\t]*'), redis.call('HVALS', root.worker_details)
  for _, text in ipairs(workers) do
    for _, consumed in ipairs((decode_table(text) or {}).queues or {}) do
      if consumed == queue then return false end
    end
  end
  return workers[1] ~= nil
end

-- Returns whether events are still owed to a listener that no worker has declared since `declared_until`. If the
-- workers of its queue are up, it has left the code, so later events are not.
function listeners.is_owed_events(name, declared_until)
  local oldest = listeners.oldest_of(name)
  return oldest ~= nil and (oldest <= declared_until or has_lost_its_queue(name))
end

function listeners.remove(name)
  if redis.call('HDEL', root.listeners, name) == 0 then return end
  redis.call('UNLINK', root.listener .. name, root.events .. name, root.open_events .. name, root.retrying_events .. name)
end

-- Subscribes a job that has just been stored to the events that its timing names, or else to none.
function listeners.note_timing(name, timing)
  local on = string.find(timing, '"on"', 1, true) and cjson.decode(timing).on
  if not on then return listeners.remove(name) end
  local kind, subject, after, max_backlog = unpack(on)
  redis.call('HSET', root.listeners, name, cjson.encode({kind = kind, subject = subject ~= '' and subject or nil,
    after = after > 0 and after or nil, max_backlog = max_backlog}))
  redis.call('HSETNX', root.listener .. name, events.FIELDS.declared_at, now)
end
