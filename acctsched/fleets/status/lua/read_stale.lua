-- args: fleet, limit
-- Returns {accounts, fresh_since}. The stalest accounts are among those given: the oldest with a record, and
--   some from the oldest slots.
-- include: fleets/survey
-- include: fleets/ages
-- include: fleets/accounts

local keys = redis.call('ZRANGEBYSCORE', ns.by_last_success, '-inf', '(' .. math.max(0, fresh_since()), 'LIMIT', 0, args.limit)
local most, steps_left = #keys + args.limit, args.limit + 300
for _, set in ipairs({ns.sweeps, ns.turns}) do
  for _, text in ipairs(redis.call('ZRANGE', set, 0, args.limit)) do
    local slot = tonumber(text)
    local pending = first_range_of(ns.pending_ranges, slot)
    local key = pending and pending.low or slot_prefix(slot)
    local state = read_slot(slot)
    while (state.shared or now) < fresh_since() and #keys < most and steps_left > 0 do
      local member = index_entries_from(after(key), slot, 1)[1]
      if not member then break end
      key, steps_left = walk_page(parse_index_entry(member), key, 1), steps_left - 1
      if join_state_of(key, state.sweep) ~= NEW and not redis.call('ZSCORE', ns.irregular, key) then
        append(keys, key)
      end
    end
  end
end
return answer({accounts = read_accounts(keys), fresh_since = fresh_since()})
