-- How old a fleet's data is: by slot for regular accounts, and from ns.by_age for those that have a
-- record, or a sample for those that have called next_in. Parked accounts are in none.
-- include: fleets/records
-- exports: stale_scores, slot_ages, count_stale, read_ages

local MOST_SLOTS, OLDEST_SLOTS, MOST_POINTS = 500, 100, 200

-- Returns the spans of scores that are stale in ns.by_age, and the bound of those in ns.next_in_turns.
local function stale_scores()
  local fresh_since = now - (slot_count + 1) * args.tick
  local spans = {{'-inf', string.format('(%.0f', fresh_since)}}
  if fresh_since <= NEVER_SUCCEEDED then spans[2] = {NEVER_SUCCEEDED, NEVER_SUCCEEDED} end
  return spans, math.ceil(now / args.tick) - 2
end

-- Estimates how many of a slot's irregular accounts are among its `unswept` newcomers, so that they are not
-- counted twice. Newer ids tend to sort last, so it checks only the last few, and only 200 in one script.
local checks_left = 200
local function irregular_newcomers(slot, irregular, unswept, is_sweeping)
  local most = math.min(20, checks_left)
  if irregular == 0 or most == 0 then return 0 end
  local keys = redis.call('ZREVRANGEBYLEX', ns.irregular, '(' .. slot_prefix(slot + 1),
    '[' .. slot_prefix(slot), 'LIMIT', 0, most)
  local sweep, count = read_slot(slot).sweep, 0
  local oldest_new = is_sweeping and FIRST_SWEEP or NEW
  for _, key in ipairs(keys) do
    if (join_state_of(key, sweep) or 0) >= oldest_new then count = count + 1 end
  end
  checks_left = checks_left - #keys
  return count == #keys and math.min(irregular, unswept) or count
end

-- Looks at the regular accounts in `slots`. Returns how many are new, rows of {last success, accounts, is stale} for
-- the others, and how many there are in all.
local function ages_in(slots)
  local new, ages, total = 0, {}, 0
  if not slots[1] then return new, ages, total end
  local sizes, waiting = get_many(ns.sizes, slots), read_if_any(get_many, ns.new_counts, slots)
  local sweeps, with_next_in = read_if_any(get_scores, ns.sweeps, slots), read_if_any(get_many, ns.next_in_counts, slots)
  local turns = schedules.are_used() and get_scores(ns.turns, slots) or {}
  local any_irregular = redis.call('EXISTS', ns.irregular) == 1
  for i, text in ipairs(slots) do
    local slot = tonumber(text)
    local unswept = (waiting[i] or 0) + (sweeps[i] and redis.call('HGET', ns.first_sweep_counts, text) or 0)
    local irregular = any_irregular and redis.call('ZLEXCOUNT', ns.irregular,
      '[' .. slot_prefix(slot), '(' .. slot_prefix(slot + 1)) or 0
    if unswept > 0 then unswept = unswept - irregular_newcomers(slot, irregular, unswept, sweeps[i]) end
    local regular = math.max(0, (sizes[i] or 0) - irregular - (with_next_in[i] or 0))
    local sharing = math.max(0, regular - unswept)
    new, total = new + regular - sharing, total + regular
    local shared = sharing > 0 and read_slot(text).shared
    -- Reading a slot's schedule is left until its turn has come, as a fleet may have thousands.
    local may_be_stale = schedules.is_plain(slot) or sweeps[i] or tonumber(turns[i] or step) < step
    if shared then ages[#ages + 1] = {shared, sharing, may_be_stale and schedules.stale_after(slot, shared) < now} end
  end
  return new, ages, total
end

-- Returns how many regular accounts are new, and rows as in `ages_in` for the others. If there are many
--   slots, it reads the oldest, so that a small backlog is never missed, and a sample of the rest.
local function slot_ages()
  if redis.call('HLEN', ns.sizes) <= MOST_SLOTS then
    local new, ages = ages_in(redis.call('HKEYS', ns.sizes))
    return new, ages
  end
  local taken = {}
  local function take(slots, more)
    for _, slot in ipairs(more) do
      if not taken[slot] then append(slots, slot) end
      taken[slot] = true
    end
    return slots
  end
  local oldest = take({}, redis.call('ZRANGE', ns.sweeps, 0, OLDEST_SLOTS - 1))
  local new, ages, counted = ages_in(take(oldest, redis.call('ZRANGE', ns.turns, 0, OLDEST_SLOTS - 1)))
  local sample = take({}, redis.call('HRANDFIELD', ns.sizes, MOST_SLOTS - OLDEST_SLOTS))
  local sampled_new, sampled_ages, sampled = ages_in(sample)
  local others = math.max(0, number('accounts') - redis.call('ZCARD', ns.irregular) - redis.call('HLEN', ns.next_in) - counted)
  local scale = others / math.max(1, sampled)
  for _, each in ipairs(sampled_ages) do append(ages, {each[1], scale * each[2], each[3]}) end
  return new + scale * sampled_new, ages
end

-- Returns how many accounts are stale, and how many can be judged.
local function count_stale(ages)
  local spans, last_stale_turn = stale_scores()
  local stale = redis.call('ZCOUNT', ns.next_in_turns, '-inf', last_stale_turn)
  for _, span in ipairs(spans) do stale = stale + redis.call('ZCOUNT', ns.by_age, unpack(span)) end
  local judged = redis.call('ZCARD', ns.by_age) + redis.call('HLEN', ns.next_in)
  for _, each in ipairs(ages) do
    judged = judged + each[2]
    if each[3] then stale = stale + each[2] end
  end
  return math.floor(stale + 0.5), math.floor(judged + 0.5)
end

-- Returns rows of ns.by_age, as a flat list of keys and scores, for the accounts that have ever succeeded, and how many
-- each stands for. If they are many, it takes evenly spaced ranks, from the oldest.
local function own_times()
  local never = redis.call('ZCOUNT', ns.by_age, NEVER_SUCCEEDED, NEVER_SUCCEEDED)
  local own = redis.call('ZCARD', ns.by_age) - never
  if own == 0 then return {} end
  local before_those, rows = redis.call('ZCOUNT', ns.by_age, '-inf', '(' .. NEVER_SUCCEEDED), {}
  if own <= MOST_POINTS and before_those == 0 then return redis.call('ZRANGE', ns.by_age, never, -1, 'WITHSCORES'), 1 end
  local points = math.min(own, MOST_POINTS)
  for point = 0, points - 1 do
    local rank = math.floor(point * own / points)
    rank = rank < before_those and rank or rank + never
    append(rows, unpack(redis.call('ZRANGE', ns.by_age, rank, rank, 'WITHSCORES')))
  end
  return rows, own / points
end

-- Returns {new, stale, judged, times, weights}. `times` are last successes, and `weights` says how many thousandths
--   of an account have each.
local function read_ages()
  local new, ages = slot_ages()
  local stale, judged = count_stale(ages)
  local times, weights = {}, {}
  local function add(last_success, accounts)
    append(times, last_success)
    append(weights, math.ceil(accounts * 1000))
  end
  for _, each in ipairs(ages) do add(each[1], each[2]) end
  local own, each_stands_for = own_times()
  for i = 1, #own, 2 do add(schedules.are_used() and last_success_of(own_record(own[i])) or tonumber(own[i + 1]), each_stands_for) end
  local with_next_in = redis.call('HLEN', ns.next_in)
  local sample = with_next_in > 0 and next_in.sample(MOST_POINTS) or {}
  for _, each in ipairs(sample) do add(each.last_success, with_next_in / #sample) end
  return by_name({new = math.floor(new + 0.5), stale = stale, judged = judged, times = times, weights = weights})
end
