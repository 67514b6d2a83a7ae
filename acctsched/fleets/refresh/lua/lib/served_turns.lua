-- A retry or a rerun stands for its account's latest turn, and so does an older sweep's call of an account with a record.
-- If it succeeds before that turn's sweep has reached the account, the sweep must pass it by, or one turn would get two
-- calls. ns.served_turns has that turn's step by key.
-- include: fleets/records
-- exports: served_turns

local served_turns = {}

-- Call this for a refresh that began after the turn that it stood for, outside that turn's sweep. `turn` is a step.
function served_turns.note(key, turn)
  local next_sweep = tonumber(redis.call('ZSCORE', ns.turns, slot_of(key)) or math.huge)
  -- A leased range may be handed back, and then claimed with this account in it.
  local is_ahead = next_sweep <= turn or is_within(ns.pending_ranges, key) or is_within(ns.leased_ranges, key)
  if is_ahead then redis.call('HSET', ns.served_turns, key, turn) end
end

function served_turns.forget(keys)
  if keys[1] and redis.call('EXISTS', ns.served_turns) == 1 then call_in_chunks('HDEL', ns.served_turns, keys) end
end

-- Returns, for each key of one slot, whether the slot's latest turn has been served for it.
function served_turns.of_sweep(keys)
  local found = read_if_any(get_many, ns.served_turns, keys)
  for i, turn in ipairs(found) do
    local slot = slot_of(keys[i])
    -- A turn that lies ahead was noted on a wrong clock.
    local following = turn and tonumber(turn) <= step and schedules.turn_after(slot, tonumber(turn))
    found[i] = following and following > step or false
  end
  return found
end
