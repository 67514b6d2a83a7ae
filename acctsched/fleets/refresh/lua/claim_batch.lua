-- Leases the oldest work that may start.
-- args: fleet, space, holder, ticket (of the wake-up that asks), worker,
--   room (accounts that the process can start at once; with 0 it only passes the wake-up on),
--   group (accounts that it runs together, when full), bulk,
--   only (a slot, or -1 for individual accounts: take nothing if the oldest work is elsewhere)
-- Returns {wake-ups}, or {wake-ups, {now, slot, deaths, batch size, 1 if any cursor is stored},
--   flagged accounts, sweep}. The slot -2 leases the copy to a new layout.
--   flagged accounts = {keys, records, park reasons, a value for each that is called elsewhere}
--   sweep = {number, shared last success, low, high, fences, pages}, for a range only.
-- include: fleets/wakeups

-- Keep this script and the one that reports within a few milliseconds.
local MAX_FLAGGED, MAX_INDIVIDUAL, MAX_PAGES = 400, 200, 64

-- After a death, work goes out in groups and then singly, so that one more names its cause.
local function size_after(deaths)
  if deaths > 0 then return deaths == 1 and args.group or 1 end
  if breaker_is_open() then return 1 end
  local lists = math.ceil(math.max(batch_size(), args.room) / args.bulk)
  return math.min(lists, allowance_left() or lists) * args.bulk
end

local function claim_keys(keys, lane, scores)
  local records = {}
  for i, key in ipairs(keys) do records[i] = hold_account(key, args.holder) or false end
  call_with('ZREM', space .. lane, keys)
  return {keys = keys, lane = lane, scores = scores, deaths = lane == 'rerun' and scores[1] or 0},
    #keys, {keys, records, get_many(space .. 'parked', keys), {}}
end

-- A bulk list that is put off while later turns succeed may owe that to one member. It shrinks tenfold
-- for each further period by which it has been overtaken.
local function most_in_list(key)
  local since = args.bulk > 1 and key and tonumber(redis.call('HGET', space .. 'waiting_since', key) or '')
  local periods = since and math.floor((number('served_turn') - since) / (slot_count * args.tick)) or 0
  return periods >= 2 and math.ceil(args.bulk / 10 ^ math.min(3, periods - 1)) or math.huge
end

local function claim_lane(item)
  -- Those that have seen more deaths than the first must not share its batch.
  local deaths = item.lane == 'rerun' and select(2, free_keys('rerun', 1))[1]
  local size = math.min(size_after(deaths or 0), MAX_INDIVIDUAL)
  local keys, scores
  if item.is_in_line then keys, scores = first_in_line(size) else keys, scores = free_keys(item.lane, size, deaths) end
  for i = #keys, math.min(#keys, most_in_list(keys[1])) + 1, -1 do keys[i], scores[i] = nil, nil end
  return claim_keys(keys, item.lane, scores)
end

-- A sweep passes by the accounts that a lease holds, and those that the slow lane calls.
local function called_elsewhere(keys)
  local found = get_many(space .. 'busy', keys)
  if keys[1] and redis.call('EXISTS', space .. 'slow') == 1 then
    for i, due in ipairs(redis.call('ZMSCORE', space .. 'slow', unpack(keys))) do found[i] = found[i] or due end
  end
  return found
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
    {keys, get_many(space .. 'records', keys), get_many(space .. 'parked', keys), called_elsewhere(keys)},
    {state.sweep, state.shared or false, range.low, high, fences, pages}
end

local function first_slot_in(work)
  for _, item in ipairs(work) do
    if not item.lane then return item.slot end
  end
end

local function claim(work)
  local item = work[1]
  local is_urgent = item.lane == 'asked' or item.lane == 'rerun'
  local probe = breaker_is_open() and (number('unconfirmed') == 1 or not is_urgent) and pick_probe(first_slot_in(work))
  if probe then return claim_keys({probe}, 'retry', {now}) end
  if item.lane then return claim_lane(item) end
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

-- A hold can be ended early, and the clock can be put back.
local latest_yield = math.max(now + 1, provider.number('hold_until'))
if number('line_yields_to') > latest_yield then set_field('line_yields_to', latest_yield) end

local work = args.room > 0 and fill_line() and startable_work(1) or {}
if not work[1] or (args.only and args.only ~= work[1].slot) then return {plan_wakeups()} end

if work[1].slot == COPY then
  lease_to('copier', args.holder)
  return {plan_wakeups(), {now, COPY, 0, 0, 0}}
end

local batch, count, flagged, sweep = claim(work)
batch.probe, batch.is_in_line = breaker_is_open() or nil, work[1].is_in_line
batch.turn = batch.range and work[1].since or now
batch.worker, batch.began = args.worker, now
set_field('progress', now)
take_allowance(batch, math.ceil(count / args.bulk))
write_batch(args.holder, batch)
set_field('last_lane', batch.lane or '')
if is_stalled() then set_field('stalled_until', now + number('timeout') + 3000) end
return {plan_wakeups(),
  {now, batch.slot or INDIVIDUAL, batch.deaths, batch_size(), redis.call('EXISTS', cursors)}, flagged, sweep}
