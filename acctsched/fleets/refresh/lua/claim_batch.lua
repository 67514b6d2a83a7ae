-- Leases the oldest work that may start.
-- args: fleet, namespace, holder, ticket (of the wake-up that asks), worker, room (accounts that the process
--   can start at once; with 0 it only passes the wake-up on), group (accounts that it runs together, when
--   full), bulk, only (a slot, or INDIVIDUAL: take nothing if the oldest work is elsewhere)
-- Returns {wakeups, claim, irregular, range}. Only `wakeups` is always there.
--   claim = {now, slot (or INDIVIDUAL, or COPY), deaths, batch_size, has_cursors}
--   irregular = {keys, records, parked, elsewhere}: parallel lists for the claim's irregular accounts
--   range = {sweep, shared, low, high, entries, pages}, for a part of a sweep
-- include: fleets/wakeups

-- These limits keep this script and report_batch within a few milliseconds.
local MAX_IRREGULAR, MAX_INDIVIDUAL, MAX_PAGES = 400, 200, 64

-- After one death the work goes out in groups, and after two singly, so that a further death has one suspect.
local function size_after(deaths)
  if deaths > 0 then return deaths == 1 and args.group or 1 end
  if breaker_is_open() then return 1 end
  local lists = math.ceil(math.max(batch_size(), args.room) / args.bulk)
  return math.min(lists, allowance_left() or lists) * args.bulk
end

local function claim_keys(keys, due_set, scores)
  local records = {}
  for i, key in ipairs(keys) do records[i] = lease_account(key, args.holder) or false end
  call_in_chunks('ZREM', namespace .. due_set, keys)
  return {keys = keys, lane = due_set, scores = scores, deaths = due_set == RERUN and scores[1] or 0},
    #keys, by_name({keys = keys, records = records, parked = get_many(ns.parked, keys)})
end

-- If a bulk list is put off while later turns succeed, one of its accounts may be the cause. So the list
-- shrinks tenfold for each further period by which it has been overtaken.
local function most_in_list(key)
  local since = args.bulk > 1 and key and tonumber(redis.call('HGET', ns.waiting_since, key) or '')
  local periods = since and math.floor((number('served_turn') - since) / (slot_count * args.tick)) or 0
  return periods >= 2 and math.ceil(args.bulk / 10 ^ math.min(3, periods - 1)) or math.huge
end

local function claim_due_set(item)
  -- Accounts that have seen more deaths than the first must not share its batch.
  local deaths = item.due_set == RERUN and select(2, unleased_keys(RERUN, 1))[1]
  local size = math.min(size_after(deaths or 0), MAX_INDIVIDUAL)
  local keys, scores
  if item.is_in_line then keys, scores = first_in_line(size) else keys, scores = unleased_keys(item.due_set, size, deaths) end
  for i = #keys, math.min(#keys, most_in_list(keys[1])) + 1, -1 do keys[i], scores[i] = nil, nil end
  return claim_keys(keys, item.due_set, scores)
end

-- A sweep skips the accounts that are leased by themselves, and those that are called from ns.slow.
local function called_elsewhere(keys)
  local found = get_many(ns.leased_accounts, keys)
  if keys[1] and redis.call('EXISTS', ns.slow) == 1 then
    for i, due in ipairs(redis.call('ZMSCORE', ns.slow, unpack(keys))) do found[i] = found[i] or due end
  end
  return found
end

-- Cuts a batch from the start of a pending range. Returns its last key, about how many accounts it has, and
-- the index entries and pages that hold them.
local function cut(pending, slot)
  local size, high, count, entries, pages = size_after(pending.deaths), nil, 0, {}, {}
  for i, member in ipairs(index_entries_from(after(pending.low), slot, math.min(size, MAX_PAGES) + 1)) do
    if i > MAX_PAGES or count == size then return high, count, entries, pages end
    local entry = parse_index_entry(member)
    local taken = entry.size
    entries[i], pages[i], high = member, read_page(entry), entry.last_key
    if i == 1 or taken > size - count then high, taken = walk_page(entry, pending.low, size - count) end
    count = count + taken
    if not sorts_before(high, pending.high) then break end
    if high ~= entry.last_key then return high, count, entries, pages end
  end
  return pending.high, count, entries, pages
end

local function claim_range(slot)
  local pending = first_range_of(ns.pending_ranges, slot)
  local high, count, entries, pages = cut(pending, slot)
  local keys = redis.call('ZRANGEBYLEX', ns.irregular, after(pending.low), up_to(high),
    'LIMIT', 0, MAX_IRREGULAR)
  if #keys == MAX_IRREGULAR then high = keys[#keys] end

  local range = {low = pending.low, high = high, deaths = pending.deaths}
  redis.call('ZREM', ns.pending_ranges, range_member(pending))
  redis.call('ZADD', ns.leased_ranges, 0, range_member(range))
  if high ~= pending.high then add_pending_range(high, pending.high, pending.deaths) end

  local state = read_slot(slot)
  return {range = range, slot = slot, sweep = state.sweep, deaths = pending.deaths, removals = number('removals')},
    count,
    by_name({keys = keys, records = get_many(ns.records, keys), parked = get_many(ns.parked, keys),
      elsewhere = called_elsewhere(keys)}),
    by_name({sweep = state.sweep, shared = state.shared, low = range.low, high = high, entries = entries, pages = pages})
end

local function first_slot_in(work)
  for _, item in ipairs(work) do
    if not item.due_set then return item.slot end
  end
end

local function claim(work)
  local item = work[1]
  local is_urgent = item.due_set == REQUESTED or item.due_set == RERUN
  local probe = breaker_is_open() and (is_checking() or not is_urgent) and pick_probe(first_slot_in(work))
  if probe then return claim_keys({probe}, RETRY, {now}) end
  if item.due_set then return claim_due_set(item) end
  if item.turn then
    if item.slot ~= step % slot_count then
      set_field('catch_ups', catch_ups_spent() + 1)
      set_field('catch_up_step', step)
    end
    open_sweep(item.slot, item.turn)
  end
  return claim_range(item.slot)
end

-- A full Redis refuses a script only at its first write, so this one comes before any change that matters.
set_field('announced', now)
note_arrival(fleet_hash, args.ticket)
recover_expired_batches()

-- This caps `line_yields_to`, in case a hold was ended early or the clock was put back.
local latest_yield = math.max(now + 1, provider.number('hold_until'))
if number('line_yields_to') > latest_yield then set_field('line_yields_to', latest_yield) end

local work = args.room > 0 and fill_line() and startable_work(1) or {}
if not work[1] or (args.only and args.only ~= work[1].slot) then return by_name({wakeups = plan_wakeups()}) end

if work[1].slot == COPY then
  lease_to('copier', args.holder)
  return by_name({wakeups = plan_wakeups(), claim = by_name({now = now, slot = COPY, deaths = 0, batch_size = 0})})
end

local batch, count, irregular, range = claim(work)
batch.probe, batch.is_in_line = breaker_is_open() or nil, work[1].is_in_line
batch.turn = batch.range and work[1].since or now
batch.worker, batch.began = args.worker, now
set_field('progress', now)
take_allowance(batch, math.ceil(count / args.bulk))
write_batch(args.holder, batch)
set_field('last_lane', batch.lane or '')
if is_stalled() then set_field('stalled_until', now + number('timeout') + 3000) end
return by_name({wakeups = plan_wakeups(), irregular = irregular, range = range, claim = by_name({now = now,
  slot = batch.slot or INDIVIDUAL, deaths = batch.deaths, batch_size = batch_size(),
  has_cursors = redis.call('EXISTS', cursors)})})
