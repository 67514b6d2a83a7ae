-- A sweep's unfinished work is ranges of keys (low, high], either `todo` or `held` under a lease.
-- A range counts the processes that have died holding it.
-- include: fleets/pages

local function range_member(range) return range.high .. '\1' .. range.low .. '\1' .. range.deaths end

local function parse_range(member)
  local high, low, deaths = string.match(member, '^(.-)\1(.-)\1(%d+)$')
  return {low = low, high = high, deaths = tonumber(deaths)}
end

local function put_back(low, high, deaths)
  redis.call('ZADD', space .. 'todo', 0, range_member({low = low, high = high, deaths = deaths}))
end

local function first_range(set, from, slot)
  local member = redis.call('ZRANGEBYLEX', space .. set, from, up_to(slot_prefix(slot + 1)),
    'LIMIT', 0, 1)[1]
  return member and parse_range(member)
end

local function first_range_of(set, slot) return first_range(set, after(slot_prefix(slot)), slot) end

local function is_within(set, key)
  local range = first_range(set, '[' .. key, slot_of(key))
  return range and sorts_before(range.low, key)
end

-- Opening a sweep settles all of the slot's turns so far: missed turns merge into this one.
local function open_sweep(slot, turn)
  local state = read_slot(slot)
  write_slot(slot, {sweep = state.sweep + 1, began = now, shared = state.shared})
  redis.call('ZADD', space .. 'turns', next_turn(slot), slot)
  redis.call('ZADD', space .. 'sweeps', turn, slot)
  local newcomers = redis.call('HGET', space .. 'waiting', slot)
  redis.call('HDEL', space .. 'waiting', slot)
  if newcomers then redis.call('HSET', space .. 'firsts', slot, newcomers) end
  put_back(slot_prefix(slot), slot_prefix(slot + 1), 0)
end

-- Only once every range is done may the slot's accounts share the sweep's start.
local function close_sweep_if_done(slot)
  if first_range_of('todo', slot) or first_range_of('held', slot) then return end
  local state = read_slot(slot)
  state.shared = state.began
  write_slot(slot, state)
  redis.call('ZREM', space .. 'sweeps', slot)
  redis.call('HDEL', space .. 'firsts', slot)
end
