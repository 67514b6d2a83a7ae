-- How old a fleet's data is: by slot for accounts that share their slot's time, and from `aged`
-- for those with a record. Parked accounts are in neither.
-- include: fleets/pages

local MOST_SLOTS, OLDEST_SLOTS, MOST_POINTS = 500, 100, 200

local function fresh_since() return now - (slot_count + 1) * args.tick end

-- How many of a slot's flagged accounts are also among its `unswept` newcomers. Newer ids tend to
-- sort last, so it looks at those, and at only so many in one script.
local checks_left = 200
local function flagged_newcomers(slot, flagged, unswept, is_sweeping)
  local most = math.min(20, checks_left)
  if flagged == 0 or unswept == 0 or most == 0 then return 0 end
  local keys = redis.call('ZREVRANGEBYLEX', space .. 'flagged', '(' .. slot_prefix(slot + 1),
    '[' .. slot_prefix(slot), 'LIMIT', 0, most)
  local sweep, count = read_slot(slot).sweep, 0
  local oldest_new = is_sweeping and FIRST or WAITING
  for _, key in ipairs(keys) do
    if (mark_of(key, sweep) or 0) >= oldest_new then count = count + 1 end
  end
  checks_left = checks_left - #keys
  return count == #keys and math.min(flagged, unswept) or count
end

-- Of the accounts in `slots` that are not flagged, returns the new ones and {time, accounts} pairs
-- for the rest; and how many there are in all.
local function ages_in(slots)
  local new, ages, total = 0, {}, 0
  if not slots[1] then return new, ages, total end
  local sizes, waiting = get_many(space .. 'sizes', slots), get_many(space .. 'waiting', slots)
  local sweeps = redis.call('ZMSCORE', space .. 'sweeps', unpack(slots))
  local any_flagged = redis.call('EXISTS', space .. 'flagged') == 1
  for i, slot in ipairs(slots) do
    local unswept = tonumber(waiting[i] or 0)
      + tonumber(sweeps[i] and redis.call('HGET', space .. 'firsts', slot) or 0)
    local flagged = any_flagged and redis.call('ZLEXCOUNT', space .. 'flagged',
      '[' .. slot_prefix(tonumber(slot)), '(' .. slot_prefix(slot + 1)) or 0
    unswept = unswept - flagged_newcomers(tonumber(slot), flagged, unswept, sweeps[i])
    local plain = math.max(0, (sizes[i] or 0) - flagged)
    local sharing = math.max(0, plain - unswept)
    new, total = new + plain - sharing, total + plain
    local shared = sharing > 0 and read_slot(slot).shared
    if shared then append(ages, {shared, sharing}) end
  end
  return new, ages, total
end

-- Returns the new accounts, and {time, accounts} pairs for the rest. Of many slots it reads the
-- oldest, so that a small backlog is never missed, and lets a sample stand for the others.
local function slot_ages()
  if redis.call('HLEN', space .. 'sizes') <= MOST_SLOTS then
    local new, ages = ages_in(redis.call('HKEYS', space .. 'sizes'))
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
  local oldest = take({}, redis.call('ZRANGE', space .. 'sweeps', 0, OLDEST_SLOTS - 1))
  local new, ages, counted = ages_in(take(oldest, redis.call('ZRANGE', space .. 'turns', 0, OLDEST_SLOTS - 1)))
  local sample = take({}, redis.call('HRANDFIELD', space .. 'sizes', MOST_SLOTS - OLDEST_SLOTS))
  local sampled_new, sampled_ages, sampled = ages_in(sample)
  local others = math.max(0, number('accounts') - redis.call('ZCARD', space .. 'flagged') - counted)
  local scale = others / math.max(1, sampled)
  for _, each in ipairs(sampled_ages) do append(ages, {each[1], scale * each[2]}) end
  return new + scale * sampled_new, ages
end

-- Returns how many accounts are stale, and how many can be judged.
local function count_stale(ages)
  local stale = redis.call('ZCOUNT', space .. 'aged', '-inf', '(' .. math.max(0, fresh_since()))
  local judged = redis.call('ZCARD', space .. 'aged')
  for _, each in ipairs(ages) do
    judged = judged + each[2]
    if each[1] < fresh_since() then stale = stale + each[2] end
  end
  return math.floor(stale + 0.5), math.floor(judged + 0.5)
end

-- Returns {new, stale, judged, {time, thousandths of an account} pairs}.
local function read_ages()
  local new, ages = slot_ages()
  local stale, judged = count_stale(ages)
  -- Evenly spaced ranks, from the oldest, stand for the accounts that have a time of their own.
  local own = redis.call('ZCOUNT', space .. 'aged', 0, '+inf')
  local points = math.min(own, MOST_POINTS)
  for point = 0, points - 1 do
    local rank = math.floor(point * own / points) - own
    append(ages, {tonumber(redis.call('ZRANGE', space .. 'aged', rank, rank, 'WITHSCORES')[2]), own / points})
  end
  for _, each in ipairs(ages) do each[2] = math.ceil(each[2] * 1000) end
  return {math.floor(new + 0.5), stale, judged, ages}
end
