-- How old a fleet's data is: by slot for accounts that share their slot's time, and from `aged`
-- for those with a record. Parked accounts are in neither.
-- include: pages

local MOST_SLOTS = 500

local function fresh_since() return now - (slot_count + 1) * args.tick end

-- How many of a slot's flagged accounts are also among its `unswept` newcomers. Newer ids tend to
-- sort last, so it looks at those, and at only so many in one script.
local checks_left = 200
local function flagged_newcomers(slot, flagged, unswept)
  local most = math.min(20, checks_left)
  if flagged == 0 or unswept == 0 or most == 0 then return 0 end
  local keys = redis.call('ZREVRANGEBYLEX', space .. 'flagged', '(' .. slot_prefix(slot + 1),
    '[' .. slot_prefix(slot), 'LIMIT', 0, most)
  local sweep, count = read_slot(slot).sweep, 0
  local oldest_new = redis.call('ZSCORE', space .. 'sweeps', slot) and FIRST or WAITING
  for _, key in ipairs(keys) do
    if (mark_of(key, sweep) or 0) >= oldest_new then count = count + 1 end
  end
  checks_left = checks_left - #keys
  return count == #keys and math.min(flagged, unswept) or count
end

-- Returns the new accounts, and {time, accounts} pairs for the rest. Of many slots it takes a sample.
local function slot_ages()
  local filled, new, ages = redis.call('HLEN', space .. 'sizes'), 0, {}
  local sample = filled <= MOST_SLOTS and redis.call('HKEYS', space .. 'sizes')
    or redis.call('HRANDFIELD', space .. 'sizes', MOST_SLOTS)
  local sizes, waiting = get_many(space .. 'sizes', sample), get_many(space .. 'waiting', sample)
  local scale = filled / math.max(1, #sample)
  for i, slot in ipairs(sample) do
    local unswept = tonumber(waiting[i] or 0)
    if redis.call('ZSCORE', space .. 'sweeps', slot) then
      unswept = unswept + tonumber(redis.call('HGET', space .. 'firsts', slot) or 0)
    end
    local flagged = redis.call('ZLEXCOUNT', space .. 'flagged',
      '[' .. slot_prefix(tonumber(slot)), '(' .. slot_prefix(slot + 1))
    unswept = unswept - flagged_newcomers(tonumber(slot), flagged, unswept)
    local sharing, shared = math.max(0, sizes[i] - unswept - flagged), read_slot(slot).shared
    new = new + scale * math.max(0, sizes[i] - sharing - flagged)
    if shared and sharing > 0 then append(ages, {shared, scale * sharing}) end
  end
  return new, ages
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
