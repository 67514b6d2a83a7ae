-- args: fleet, limit
-- Returns {accounts}. The stalest accounts are among those given: the oldest with a record, and
--   some from the oldest slots.
-- include: fleets/survey
-- include: fleets/ages
-- include: fleets/accounts

local spans, last_stale_turn = stale_scores()
local keys = redis.call('ZRANGEBYSCORE', ns.next_in_turns, '-inf', last_stale_turn, 'LIMIT', 0, args.limit)
for _, span in ipairs(spans) do
  for _, key in ipairs(redis.call('ZRANGEBYSCORE', ns.by_age, span[1], span[2], 'LIMIT', 0, args.limit)) do append(keys, key) end
end
local most, steps_left = #keys + args.limit, args.limit + 300
for _, set in ipairs({ns.sweeps, ns.turns}) do
  for _, text in ipairs(redis.call('ZRANGE', set, 0, args.limit)) do
    local slot = tonumber(text)
    local pending = first_range_of(ns.pending_ranges, slot)
    local key = pending and pending.low or slot_prefix(slot)
    local state = read_slot(slot)
    while state.shared and schedules.stale_after(slot, state.shared) < now and #keys < most and steps_left > 0 do
      local member = index_entries_from(after(key), slot, 1)[1]
      if not member then break end
      key, steps_left = walk_page(parse_index_entry(member), key, 1), steps_left - 1
      if join_state_of(key, state.sweep) ~= NEW and not (redis.call('ZSCORE', ns.irregular, key) or own_record(key)) then
        append(keys, key)
      end
    end
  end
end
return answer({accounts = read_accounts(keys)})
