-- An account that has called `next_in` leaves the sweeps until that turn. Millions may do so, and so it has
-- only a short entry by its token in ns.next_in, "last success,interval", and its step by its key in
-- ns.next_in_turns. It has no record meanwhile, and is not irregular. While it is leased for that turn, it has
-- only the entry.
-- include: fleets/directory
-- exports: next_in

local next_in = {}

local function tokens_of(keys)
  local tokens = {}
  for i = 1, #keys do tokens[i] = token_of(keys[i]) end
  return tokens
end

-- Updates ns.next_in_counts for accounts that are about to get an entry (`change` is 1) or lose it (-1).
local function count(keys, tokens, change)
  local by_slot, entries, is_loss = {}, get_many(ns.next_in, tokens), change < 0
  for i = 1, #keys do
    if is_loss == (entries[i] ~= false) then
      local slot = slot_of(keys[i])
      by_slot[slot] = (by_slot[slot] or 0) + change
    end
  end
  for slot, growth in pairs(by_slot) do
    if redis.call('HINCRBY', ns.next_in_counts, slot, growth) <= 0 then redis.call('HDEL', ns.next_in_counts, slot) end
  end
end

function next_in.count_in(slot) return tonumber(redis.call('HGET', ns.next_in_counts, slot) or 0) end

-- Returns the entry that stands for a record, or nil if none can.
function next_in.as_entry(record)
  local last_success, interval = string.match(record, '^%[(%d+),0,null,null,false,0,(%d+)%]$')
  return interval and last_success .. ',' .. interval
end

function next_in.has(key) return redis.call('HEXISTS', ns.next_in, token_of(key)) == 1 end

function next_in.read_entries(keys) return get_many(ns.next_in, tokens_of(keys)) end

-- Returns the record that an entry stands for.
function next_in.as_record(entry) return '[' .. string.gsub(entry, ',', ',0,null,null,false,0,') .. ']' end

function next_in.read_record(key)
  local entry = redis.call('HGET', ns.next_in, token_of(key))
  return entry and next_in.as_record(entry)
end

-- Takes these accounts out of the sweeps until their `turns`. All three lists are in the same order.
function next_in.plan(keys, entries, turns)
  if not keys[1] then return end
  use_latest_format()
  schedules.note_planning()
  local tokens, fields, scores = tokens_of(keys), {}, {}
  count(keys, tokens, 1)
  for i = 1, #keys do
    fields[2 * i - 1], fields[2 * i], scores[2 * i - 1], scores[2 * i] = tokens[i], entries[i], turns[i], keys[i]
  end
  call_in_chunks('HSET', ns.next_in, fields)
  call_in_chunks('ZADD', ns.next_in_turns, scores)
  if redis.call('EXISTS', ns.first_runs) == 1 then call_in_chunks('ZREM', ns.first_runs, keys) end
end

function next_in.cancel(keys)
  if not keys[1] or redis.call('EXISTS', ns.next_in) == 0 then return end
  local tokens = tokens_of(keys)
  count(keys, tokens, -1)
  call_in_chunks('HDEL', ns.next_in, tokens)
  call_in_chunks('ZREM', ns.next_in_turns, keys)
end

-- Returns up to `most` accounts at random, as {schedule, last_success, interval}.
function next_in.sample(most)
  local sample = {}
  local found = redis.call('EXISTS', ns.next_in) == 1 and redis.call('HRANDFIELD', ns.next_in, most) or {}
  for i, entry in ipairs(get_many(ns.next_in, found)) do
    local last_success, interval = string.match(entry, '^(%d+),(%d+)$')
    local schedule = schedules.of(directory.slot_of(found[i]) or 0)
    append(sample, interval and {schedule = schedule, last_success = tonumber(last_success), interval = tonumber(interval)})
  end
  return sample
end
