-- Reads on through the pages in which regular accounts may be stale.
-- args: fleet, namespace, after (a key, or '' to begin)
-- Returns {pages, reached}. Each page is {its slot's prefix, its entries that are still to be looked at}.
--   `reached` is the key to go on after, or nil at the end.
-- include: fleets/records

local MOST_PAGES, MOST_STEPS, FEW_SLOTS = 10, 200, 1000

-- Returns, in order, the slots whose turn has come, as no other swept slot can be stale. Returns nil if all slots are
-- to be looked at.
local function overdue_slots()
  local has_inherited_times = fleet.inherited and redis.call('HLEN', ns.slots) < redis.call('HLEN', ns.sizes)
  local count = redis.call('ZCOUNT', ns.turns, '-inf', step) + redis.call('ZCARD', ns.sweeps)
  if has_inherited_times or count > FEW_SLOTS or redis.call('HLEN', ns.sizes) <= MOST_STEPS then return nil end
  local slots = {}
  for _, slot in ipairs(redis.call('ZRANGEBYSCORE', ns.turns, '-inf', step)) do append(slots, tonumber(slot)) end
  for _, slot in ipairs(redis.call('ZRANGE', ns.sweeps, 0, -1)) do append(slots, tonumber(slot)) end
  table.sort(slots)
  return slots
end

local overdue, passed = overdue_slots(), 0
local function first_slot_from(slot)
  if not overdue then return filled_slot_from(slot) end
  while overdue[passed + 1] and overdue[passed + 1] < slot do passed = passed + 1 end
  return overdue[passed + 1]
end

local function has_regular_accounts(slot)
  local irregular = redis.call('ZLEXCOUNT', ns.irregular, '[' .. slot_prefix(slot), '(' .. slot_prefix(slot + 1))
  return accounts_in(slot) > irregular + next_in.count_in(slot)
end

-- Returns the key after which the slot's next stale accounts may be, from `key` on, or nil if it has no more.
local function skip_fresh(slot, state, key)
  local function is_stale(last_success) return last_success and schedules.stale_after(slot, last_success) < now end
  if not ((is_stale(state.shared) or is_stale(state.began)) and has_regular_accounts(slot)) then return nil end
  if is_stale(state.began) then return key end
  local low
  for _, set in ipairs({ns.pending_ranges, ns.leased_ranges}) do
    local member = redis.call('ZRANGEBYLEX', set, after(key), up_to(slot_prefix(slot + 1)), 'LIMIT', 0, 1)[1]
    local its_low = member and parse_range(member).low
    if its_low and (not low or sorts_before(its_low, low)) then low = its_low end
  end
  return low and (sorts_before(key, low) and low or key)
end

local pages, key = {}, args.after ~= '' and args.after or slot_prefix(0)
for _ = 1, MOST_STEPS do
  local slot = slot_of(key)
  local state = read_slot(slot)
  local from = skip_fresh(slot, state, key)
  local member = from and index_entries_from(after(from), slot, 1)[1]
  if member then
    local entry = parse_index_entry(member)
    local page = with_join_states_after(read_page(entry), state.sweep - entry.sweep)
    append(pages, {slot_prefix(slot), string.sub(page, position_after(page, token_of(from)))})
    key = entry.last_key
    if #pages == MOST_PAGES then break end
  else
    slot = first_slot_from(slot + 1)
    key = slot and slot_prefix(slot)
    if not key then break end
  end
end
return by_name({pages = pages, reached = key})
