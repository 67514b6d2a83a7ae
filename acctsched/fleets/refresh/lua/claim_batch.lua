-- Leases the oldest work that may start.
-- args: fleet, namespace, holder, ticket (of the wake-up that asks), worker, room (accounts that the process
--   can start at once; with 0 it only passes the wake-up on), group (accounts that it runs together, when
--   full), bulk, may_copy, only_reruns, abandoned (the holders of the caller's earlier tries)
-- Returns {wakeups, claim, and one of irregular, irregular with range, or next_in}. Only `wakeups` is always there.
--   claim = {now, due_at, slot (or INDIVIDUAL, or COPY), deaths, batch_size, has_cursors, due_set, schedules (numbers and texts),
--     waiters (for accounts from the waitlist)}
--   irregular = {keys, records, parked, and elsewhere, or unswept and owed_turns}: parallel lists for the claim's irregular accounts
--   range = {sweep, shared, low, high, entries, pages, left_out (tokens), began or, for an extra sweep, asked_at}
--   next_in = {keys, entries, turn}, with each list as one text
-- include: fleets/wakeups
-- include: fleets/served_turns

-- These limits keep this script and report_batch within a few milliseconds.
local MAX_IRREGULAR, MAX_INDIVIDUAL, MAX_NEXT_IN, MAX_LOOKED_UP, MAX_PAGES = 400, 200, 800, 2000, 64

local paced_share = math.huge

-- Returns how many accounts to claim. After one death the work goes out in groups, and after two singly, so that a
-- further death has one suspect.
local function size_after(deaths)
  if deaths > 0 then return deaths == 1 and args.group or 1 end
  if breaker.is_open() then return 1 end
  local lists = math.ceil(math.min(math.max(batch_size(), args.room), paced_share) / args.bulk)
  return math.min(lists, breaker.allowance_left() or lists) * args.bulk
end

-- Each claim_ function returns the batch to store, about how many accounts it has, and its part of the reply.
local function claim_keys(keys, due_set, scores)
  local records, unswept = {}, {}
  for i, key in ipairs(keys) do
    records[i] = lease_account(key, args.holder) or false
    local has_no_success = last_success_of(records[i]) == NEVER_SUCCEEDED
    unswept[i] = has_no_success and join_state_of(key, read_slot(slot_of(key)).sweep) == NEW
  end
  if due_set ~= WAITLIST then call_in_chunks('ZREM', namespace .. due_set, keys) end
  return {keys = keys, lane = due_set, scores = scores, deaths = due_set == RERUN and scores[1] or 0},
    #keys, {irregular = by_name({keys = keys, records = records, parked = get_many(ns.parked, keys),
      unswept = unswept, owed_turns = get_many(ns.owed_turns, keys)})}
end

-- If a bulk list is put off while later turns succeed, one of its accounts may be the cause. So the list
-- shrinks tenfold for each further period by which it has been overtaken.
local function most_in_list(key)
  local since = args.bulk > 1 and key and tonumber(redis.call('HGET', ns.waiting_since, key) or '')
  local periods = since and math.floor((number('served_turn') - since) / (schedules.of(slot_of(key)).period * args.tick)) or 0
  return periods >= 2 and math.ceil(args.bulk / 10 ^ math.min(3, periods - 1)) or math.huge
end

local function claim_due_set(item)
  -- Accounts that have seen more deaths than the first must not share its batch.
  local deaths = item.due_set == RERUN and select(2, unleased_keys(RERUN, 1))[1]
  local size = math.min(size_after(deaths or 0), MAX_INDIVIDUAL)
  local keys, scores
  if item.is_in_line then keys, scores = line.first(size) else keys, scores = unleased_keys(item.due_set, size, deaths) end
  for i = #keys, math.min(#keys, most_in_list(keys[1])) + 1, -1 do keys[i], scores[i] = nil, nil end
  return claim_keys(keys, item.due_set, scores)
end

local function claim_releases(item)
  local taken = releases.take(math.min(size_after(0), math.max(MAX_INDIVIDUAL, args.bulk)), item.has_other_work)
  local batch, count, reply = claim_keys(taken.keys, WAITLIST, taken.entries)
  batch.waiters = taken.waiters
  return batch, count, reply
end

-- These accounts are neither parked nor leased, and sweeps skip them, so nothing need be checked.
local function claim_next_in(turn)
  local keys = redis.call('ZRANGEBYSCORE', ns.next_in_turns, turn, turn, 'LIMIT', 0, math.min(size_after(0), MAX_NEXT_IN))
  local holders = {}
  for i = 1, #keys do holders[2 * i - 1], holders[2 * i] = keys[i], args.holder end
  redis.call('ZREMRANGEBYRANK', ns.next_in_turns, 0, #keys - 1)
  call_in_chunks('HSET', ns.leased_accounts, holders)
  local entries = next_in.read_entries(keys)
  for i = 1, #keys do entries[i] = entries[i] or '' end
  return {keys = keys, lane = NEXT_IN, score = turn, deaths = 0, removals = number('removals')}, #keys,
    {next_in = by_name({keys = table.concat(keys, '\1'), entries = table.concat(entries, '\1'), turn = turn})}
end

-- Returns, for each key, whether a sweep must skip it: it is leased by itself, is called from ns.slow or the
-- waitlist, or has had this turn. For an extra sweep, this also makes sure that those accounts are called again.
local function called_elsewhere(keys, is_extra)
  local found, waitlisted = get_many(ns.leased_accounts, keys), waitlist.read(keys)
  local slow, served = read_if_any(get_scores, ns.slow, keys), is_extra and {} or served_turns.of_sweep(keys)
  for i, key in ipairs(keys) do
    if is_extra and found[i] and join_state_of(key, 0) then redis.call('ZADD', ns.requested, 'NX', now, key) end
    if is_extra and slow[i] then redis.call('ZADD', ns.slow, 'LT', now, key) end
    found[i] = found[i] or slow[i] or (waitlisted[i] or served[i]) and 1 or false
  end
  return found
end

-- Returns the tokens in these pages, after `low` and up to `high`, of the accounts that have called next_in.
local function tokens_with_next_in(pages, slot, low, high)
  local text, tokens = table.concat(pages), {}
  local ends = slot_of(high) == slot and position_after(text, token_of(high)) - 1 or -1
  for token in string.gmatch(string.sub(text, position_after(text, token_of(low)), ends), '\1([^\1-\4]*)') do
    tokens[#tokens + 1] = token
  end
  local found = {}
  for i, entry in ipairs(get_many(ns.next_in, tokens)) do
    if entry then append(found, tokens[i]) end
  end
  return found
end

-- Ends the `next_in` of these accounts, so that a pass calls them. Returns those that have succeeded since it began.
local function bring_into_pass(slot, tokens)
  local served = {}
  for _, token in ipairs(tokens) do
    local key = slot_prefix(slot) .. token
    if last_success_of(own_record(key)) > number('pass_began') then append(served, token) else give_own_record(key) end
  end
  return served
end

-- Returns how many of a slot's accounts a batch should span, when `skipped` of them have called next_in.
local function span_of_batch(slot, deaths, skipped, is_extra)
  local size = size_after(deaths)
  if skipped == 0 then return size end
  if is_extra then return math.min(size, MAX_IRREGULAR) end
  local total = accounts_in(slot)
  if skipped >= total then return 0 end
  local may_widen = deaths == 0 and not breaker.allowance_left()
  return math.min(may_widen and math.ceil(size * total / (total - skipped)) or size, MAX_LOOKED_UP)
end

-- Cuts a batch from the start of a pending range. Returns its last key, about how many accounts it has, and
-- the index entries and pages that hold them.
local function cut(pending, slot, size)
  if size == 0 then return pending.high, 0, {}, {} end
  local high, count, entries, pages = nil, 0, {}, {}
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
  local is_extra, skipped = redis.call('SISMEMBER', ns.extra_sweeps, slot) == 1, next_in.count_in(slot)
  local high, count, entries, pages = cut(pending, slot, span_of_batch(slot, pending.deaths, skipped, is_extra))
  local left_out = skipped > 0 and tokens_with_next_in(pages, slot, pending.low, high) or {}
  if is_extra then left_out = bring_into_pass(slot, left_out) end
  local keys = redis.call('ZRANGEBYLEX', ns.irregular, after(pending.low), up_to(high),
    'LIMIT', 0, MAX_IRREGULAR)
  if #keys == MAX_IRREGULAR then high = keys[#keys] end

  local range = {low = pending.low, high = high, deaths = pending.deaths}
  redis.call('ZREM', ns.pending_ranges, range_member(pending))
  redis.call('ZADD', ns.leased_ranges, 0, range_member(range))
  if high ~= pending.high then add_pending_range(high, pending.high, pending.deaths) end

  local state = read_slot(slot)
  local pass, served = passes.of_sweep(slot, is_extra), {}
  for i, token in ipairs(pass and is_extra and left_out or {}) do served[i] = slot_prefix(slot) .. token end
  return {range = range, slot = slot, sweep = state.sweep, deaths = pending.deaths, removals = number('removals'),
      pass = pass, served = served[1] and served},
    count,
    {irregular = by_name({keys = keys, records = get_many(ns.records, keys), parked = get_many(ns.parked, keys),
      elsewhere = called_elsewhere(keys, is_extra)}),
    range = by_name({sweep = state.sweep, shared = state.shared, low = range.low, high = high, entries = entries,
      pages = pages, left_out = table.concat(left_out, '\1'), began = not is_extra and state.began,
      asked_at = is_extra and number('pass_began')})}
end

local function schedule_texts(batch)
  local texts = {}
  for _, key in ipairs(number('scheduled') > 0 and (batch.keys or {batch.range.low}) or {}) do
    local slot = slot_of(key)
    texts[schedules.number_of(slot)] = schedules.of(slot).text
  end
  return by_name(texts)
end

local function first_slot_in(work)
  for _, item in ipairs(work) do
    if not item.due_set then return item.slot end
  end
end

local function claim(work)
  local item = work[1]
  local is_urgent = item.due_set == REQUESTED or item.due_set == RERUN
  local probe = breaker.is_open() and (breaker.is_checking() or not is_urgent) and breaker.pick_probe(first_slot_in(work))
  if probe then return claim_keys({probe}, RETRY, {now}) end
  if item.due_set == WAITLIST then return claim_releases(item) end
  if item.due_set == NEXT_IN then return claim_next_in(item.turn) end
  if item.due_set then return claim_due_set(item) end
  if item.is_catch_up then
    redis.call('ZREM', ns.catch_ups, item.slot)
    set_field('catch_ups', catch_ups_spent() + 1)
    set_field('catch_up_step', step)
  end
  -- The pass's counts start again with its first slot, as a copy of the fleet sends a pass back there.
  if item.is_extra and number('pass_from') == 0 then passes.begin('all', number('pass_began')) end
  if item.is_extra then set_field('pass_from', item.slot + 1) end
  if item.turn then passes.note_turn(item.slot) end
  if item.turn or item.is_extra then open_sweep(item.slot, item.turn) end
  return claim_range(item.slot)
end

-- A full Redis refuses a script only at its first write, so this one comes before any change that matters.
set_field('announced', now)
-- The wake-ups in a reply that was lost have never been sent.
note_arrival(fleet_hash, args.abandoned and number('sent') or args.ticket)
-- The earlier tries never learnt of their claims, so they have made no call and count as no death.
for _, holder in ipairs(args.abandoned or {}) do
  if fleet.copier == holder then fleet_hash.delete('copier') else make_due_again(holder, 0) end
end
recover_batches()

-- This caps `line_yields_to`, in case a hold was ended early or the clock was put back.
local latest_yield = math.max(now + 1, hold_ends())
if number('line_yields_to') > latest_yield then set_field('line_yields_to', latest_yield) end

local work = args.room > 0 and line.fill() and startable_work(1) or {}
local may_claim = work[1] and (args.may_copy or work[1].slot ~= COPY) and (work[1].due_set == RERUN or not args.only_reruns)
if not may_claim then return by_name({wakeups = plan_wakeups()}) end

if work[1].slot == COPY then
  lease_to('copier', args.holder)
  return by_name({wakeups = plan_wakeups(), claim = by_name({now = now, slot = COPY, deaths = 0, batch_size = 0})})
end

local is_paced = pacing.covers(work[1]) and not breaker.is_open()
if is_paced then paced_share = pacing.share() end
local batch, count, reply = claim(work)
if is_paced then
  pacing.note_claimed(count)
  batch.paced = count
end
batch.probe, batch.is_in_line = breaker.is_open() or nil, work[1].is_in_line
-- `turn` is when the work fell due. An account that is put off gets its place in the line from it.
batch.turn = (batch.range or batch.score) and math.floor(math.min(work[1].since, now)) or now
batch.worker, batch.began = args.worker, now
set_field('progress', now)
breaker.take_allowance(batch, math.ceil(count / args.bulk))
write_batch(args.holder, batch)
set_field('last_lane', batch.lane or '')
if stall.is_on() then set_field('stalled_until', stall.longest_until()) end
reply.wakeups = plan_wakeups()
reply.claim = by_name({now = now, due_at = batch.turn, slot = batch.slot or INDIVIDUAL, deaths = batch.deaths,
  batch_size = batch_size(), has_cursors = redis.call('EXISTS', cursors), due_set = batch.lane,
  schedules = schedule_texts(batch), waiters = batch.waiters})
return by_name(reply)
