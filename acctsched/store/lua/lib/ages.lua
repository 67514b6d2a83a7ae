-- How old a fleet's data is: by slot for accounts that share their slot's time, and from `aged`
-- for those with a record. Parked accounts are in neither.
-- include: pages

local MOST_SLOTS = 500

local function fresh_since() return now - (slot_count + 1) * args.tick end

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
