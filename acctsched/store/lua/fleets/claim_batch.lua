-- Leases the oldest work that is due.
-- args: fleet, space, holder, ticket (of the wake-up that asks),
--   only (a slot, or -1 for individual accounts: take nothing if the oldest work is elsewhere)
-- Returns {wake-ups} or {wake-ups, {now, slot, deaths, batch size}, flagged accounts, sweep}, with
--   flagged accounts = {keys, records, park reasons, holders}
--   sweep = {number, shared last success, low, high, fences, pages}, for a range only.
-- include: wakeups

-- Keep this script and the one that reports within a few milliseconds.
local MAX_FLAGGED, MAX_INDIVIDUAL, MAX_PAGES = 400, 200, 64

-- After a death, work goes out one account at a time, so that a second death names its cause.
local function size_after(deaths) return deaths > 0 and 1 or batch_size() end

local function claim_keys(lane)
  local keys, score = free_keys(lane, lane == 'rerun' and 1 or math.min(batch_size(), MAX_INDIVIDUAL))
  local batch = {keys = keys, lane = lane, since = score, deaths = lane == 'rerun' and score or 0}
  local records = {}
  for i, key in ipairs(keys) do records[i] = hold_account(key, args.holder) or false end
  call_with('ZREM', space .. lane, keys)
  return batch, {keys, records, get_many(space .. 'parked', keys), {}}
end

-- Where to end a batch that starts `todo`, with the fences and pages that it touches.
local function cut(todo, slot)
  local wanted, high, fences, pages = size_after(todo.deaths), nil, {}, {}
  local members = fences_from(after(todo.low), slot, math.min(wanted, MAX_PAGES) + 1)
  for i, member in ipairs(members) do
    local fence = parse_fence(member)
    if i > MAX_PAGES or (high and wanted < fence.size) then return high, fences, pages end
    fences[i], pages[i] = member, read_page(fence)
    high = wanted < fence.size and key_further_on(fence, todo.low, wanted) or fence.last_key
    wanted = wanted - fence.size
    if not sorts_before(high, todo.high) then break end
    if high ~= fence.last_key then return high, fences, pages end
  end
  return todo.high, fences, pages
end

local function claim_range(slot)
  local todo = first_range_of('todo', slot)
  local high, fences, pages = cut(todo, slot)
  local keys = redis.call('ZRANGEBYLEX', space .. 'flagged', after(todo.low), up_to(high),
    'LIMIT', 0, MAX_FLAGGED)
  if #keys == MAX_FLAGGED then high = keys[#keys] end

  local range = {low = todo.low, high = high, deaths = todo.deaths}
  redis.call('ZREM', space .. 'todo', range_member(todo))
  redis.call('ZADD', space .. 'held', 0, range_member(range))
  if high ~= todo.high then put_back(high, todo.high, todo.deaths) end

  local state = read_slot(slot)
  return {range = range, slot = slot, sweep = state.sweep, deaths = todo.deaths, removals = number('removals')},
    {keys, get_many(space .. 'records', keys), get_many(space .. 'parked', keys), get_many(space .. 'busy', keys)},
    {state.sweep, state.shared or false, range.low, high, fences, pages}
end

-- The first write decides whether a full Redis refuses the script, so it comes before any change.
set_field('announced', now)
note_arrival(fleet_hash, args.ticket or 0)
recover_expired_batches()

local item = due_work(1)[1]
if not item or (args.only and args.only ~= item.slot) then return {plan_wakeups()} end

if item.turn then
  if item.slot ~= step % slot_count then
    set_field('catch_ups', catch_ups_spent() + 1)
    set_field('catch_up_step', step)
  end
  open_sweep(item.slot, item.turn)
end
local batch, flagged, sweep
if item.lane then batch, flagged = claim_keys(item.lane) else batch, flagged, sweep = claim_range(item.slot) end
write_batch(args.holder, batch)
return {plan_wakeups(), {now, item.slot, batch.deaths, batch_size()}, flagged, sweep}
