-- The events of a fleet and its accounts. Their fields are those that events/event.py reads.
-- include: fleets/pages
-- include: runtime/events
-- exports: fleet_events

local fleet_events = {}

function fleet_events.listeners_of(kind) return events.listeners_of(kind, args.fleet) end

-- An event of an account has the account's `key`, which is replaced here.
function fleet_events.record(listeners, list)
  for _, event in ipairs(listeners[1] and list or {}) do
    event.fleet = args.fleet
    if event.key then event.token, event.id_type, event.key = token_of(event.key), fleet.ids, nil end
  end
  events.record(listeners, list)
end

function fleet_events.publish(kind, list)
  if list[1] then fleet_events.record(fleet_events.listeners_of(kind), list) end
end
