-- Counts the messages in transit to one broker queue, in a hash from `open_hash`. Each message carries a
-- rising number, its ticket. When one arrives, all earlier ones count as delivered or lost.
-- include: storage/store
-- exports: in_transit, note_arrival, allow_extra_message, issue_tickets

local function in_transit(hash) return hash.number('sent') - hash.number('arrived') end

local function note_arrival(hash, ticket)
  ticket = math.min(ticket, hash.number('sent'))
  if ticket > hash.number('arrived') then
    hash.set('arrived', ticket)
    if hash.number('probes') > 0 then hash.set('probes', 0) end
  end
end

-- The broker may have lost every message in transit, so one extra is allowed each step, and ever more rarely
-- while none arrives. The field `probes` counts these extras.
local function allow_extra_message(hash)
  if math.abs(step - hash.number('sent_step')) <= math.floor(hash.number('probes') / 8) then
    return false
  end
  hash.set('probes', hash.number('probes') + 1)
  return true
end

-- Returns the first of `count` new tickets.
local function issue_tickets(hash, count)
  local first = hash.number('sent') + 1
  if count > 0 then
    hash.set('sent', first + count - 1)
    hash.set('sent_step', step)
  end
  return first
end
