-- Leases the oldest work that may start.
-- args: fleet, space, holder, ticket (of the wake-up that asks), seed, worker,
--   room (accounts that the process can start at once; with 0 it only passes the wake-up on),
--   group (accounts that it runs together, when full), bulk,
--   only (a slot, or -1 for individual accounts: take nothing if the oldest work is elsewhere)
-- Returns {wake-ups}, or {wake-ups, {now, slot, deaths, batch size, 1 if any cursor is stored},
--   flagged accounts, sweep}. The slot -2 leases the copy to a new layout.
--   flagged accounts = {keys, records, park reasons, holders}
--   sweep = {number, shared last success, low, high, fences, pages}, for a range only.
-- include: wakeups

-- Keep this script and the one that reports within a few milliseconds.
local MAX_FLAGGED, MAX_INDIVIDUAL, MAX_PAGES = 400, 200, 64

-- After a death, work goes out in groups and then singly, so that one more names its cause.
local function size_after(deaths)
  if deaths > 0 then return deaths == 1 and args.group or 1 end
  if number('allowance') == 1 then return 1 end
  local lists = math.ceil(math.max(batch_size(), args.room) / args.bulk)
  return math.min(lists, allowance_left() or lists) * args.bulk
end

local function claim_keys(keys, lane, score)
  local records = {}
  for i, key in ipairs(keys) do records[i] = hold_account(key, args.holder) or false end
  call_with('ZREM', space .. lane, keys)
  return {keys = keys, lane = lane, since = score, deaths = lane == 'rerun' and score or 0},
    #keys, {keys, records, get_many(space .. 'parked', keys), {}}
end

local function claim_lane(lane)
  local keys, score = free_keys(lane, 1)
  local size = math.min(size_after(lane == 'rerun' and score or 0), MAX_INDIVIDUAL)
  -- Those that have seen more deaths than the first must not share its batch.
  if size > 1 then keys = free_keys(lane, size, lane == 'rerun' and score) end
  return claim_keys(keys, lane, score)
end

-- Where to end a batch that starts `todo`, with about its size and the fences and pages it touches.
local function cut(todo, slot)
  local size, high, count, fences, pages = size_after(todo.deaths), nil, 0, {}, {}
  for i, member in ipairs(fences_from(after(todo.low), slot, math.min(size, MAX_PAGES) + 1)) do
    if i > MAX_PAGES or count == size then return high, count, fences, pages end
    local fence = parse_fence(member)
    local taken = fence.size
    fences[i], pages[i], high = member, read_page(fence), fence.last_key
    if i == 1 or taken > size - count then high, taken = walk_page(fence, todo.low, size - count) end
    count = count + taken
    if not sorts_before(high, todo.high) then break end
    if high ~= fence.last_key then return high, count, fences, pages end
  end
  return todo.high, count, fences, pages
end

local function claim_range(slot)
  local todo = first_range_of('todo', slot)
  local high, count, fences, pages = cut(todo, slot)
  local keys = redis.call('ZRANGEBYLEX', space .. 'flagged', after(todo.low), up_to(high),
    'LIMIT', 0, MAX_FLAGGED)
  if #keys == MAX_FLAGGED then high = keys[#keys] end

  local range = {low = todo.low, high = high, deaths = todo.deaths}
  redis.call('ZREM', space .. 'todo', range_member(todo))
  redis.call('ZADD', space .. 'held', 0, range_member(range))
  if high ~= todo.high then put_back(high, todo.high, todo.deaths) end

  local state = read_slot(slot)
  return {range = range, slot = slot, sweep = state.sweep, deaths = todo.deaths, removals = number('removals')},
    count,
    {keys, get_many(space .. 'records', keys), get_many(space .. 'parked', keys), get_many(space .. 'busy', keys)},
    {state.sweep, state.shared or false, range.low, high, fences, pages}
end

local function claim(work)
  local item = work[1]
  if number('allowance') == 1 and item.lane ~= 'asked' and item.lane ~= 'rerun' then
    for _, due in ipairs(work) do
      local probe = not due.lane and pick_probe(due.slot)
      if probe then return claim_keys({probe}, 'retry', now) end
    end
  end
  if item.lane then return claim_lane(item.lane) end
  if item.turn then
    if item.slot ~= step % slot_count then
      set_field('catch_ups', catch_ups_spent() + 1)
      set_field('catch_up_step', step)
    end
    open_sweep(item.slot, item.turn)
  end
  return claim_range(item.slot)
end

-- The first write decides whether a full Redis refuses the script, so it comes before any change.
set_field('announced', now)
note_arrival(fleet_hash, args.ticket)
recover_expired_batches()

local work = args.room > 0 and startable_work(1) or {}
if not work[1] or (args.only and args.only ~= work[1].slot) then return {plan_wakeups()} end

if work[1].slot == COPY then
  lease_to('copier', args.holder)
  return {plan_wakeups(), {now, COPY, 0, 0, 0}}
end

local batch, count, flagged, sweep = claim(work)
batch.probe = number('allowance') == 1 or nil
batch.worker, batch.began = args.worker, now
set_field('progress', now)
write_batch(args.holder, batch)
set_field('last_lane', batch.lane or '')
if allowance_left() then set_field('allowance_left', allowance_left() - math.ceil(count / args.bulk)) end
if is_stalled() then set_field('stalled_until', now + number('timeout') + 3000) end
return {plan_wakeups(),
  {now, batch.slot or INDIVIDUAL, batch.deaths, batch_size(), redis.call('EXISTS', cursors)}, flagged, sweep}
