-- Counts the messages under way to one queue, in a hash opened by `open_hash`.
-- Messages are numbered. When one arrives, all before it count as delivered or lost.
-- include: storage/store

local function under_way(hash) return hash.number('sent') - hash.number('arrived') end

local function note_arrival(hash, ticket)
  if ticket > hash.number('arrived') then
    hash.set('arrived', math.min(ticket, hash.number('sent')))
    if hash.number('probes') > 0 then hash.set('probes', 0) end
  end
end

-- Whether to send one more though enough are under way, in case the broker lost them: once a
-- step, and ever more rarely while none arrives.
local function take_probe(hash)
  if math.abs(step - hash.number('sent_step')) <= math.floor(hash.number('probes') / 8) then
    return false
  end
  hash.set('probes', hash.number('probes') + 1)
  return true
end

-- Returns the first of `count` new numbers.
local function issue_tickets(hash, count)
  local first = hash.number('sent') + 1
  if count > 0 then
    hash.set('sent', first + count - 1)
    hash.set('sent_step', step)
  end
  return first
end
