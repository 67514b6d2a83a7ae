-- args: fleet, limit
-- Answers with some of the stalest accounts: by their own time, and from the oldest slots.
-- include: fleets/survey
-- include: fleets/ages
-- include: fleets/accounts

local keys = redis.call('ZRANGEBYSCORE', space .. 'aged', '-inf', '(' .. math.max(0, fresh_since()), 'LIMIT', 0, args.limit)
local most, steps_left = #keys + args.limit, args.limit + 300
for _, name in ipairs({'sweeps', 'turns'}) do
  for _, slot in ipairs(redis.call('ZRANGE', space .. name, 0, args.limit)) do
    slot = tonumber(slot)
    local todo = first_range_of('todo', slot)
    local key = todo and todo.low or slot_prefix(slot)
    local state = read_slot(slot)
    while (state.shared or now) < fresh_since() and #keys < most and steps_left > 0 do
      local member = fences_from(after(key), slot, 1)[1]
      if not member then break end
      key, steps_left = walk_page(parse_fence(member), key, 1), steps_left - 1
      if mark_of(key, state.sweep) ~= WAITING and not redis.call('ZSCORE', space .. 'flagged', key) then
        append(keys, key)
      end
    end
  end
end
return answer(read_accounts(keys))
