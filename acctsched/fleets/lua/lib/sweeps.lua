-- A sweep calls every account of one slot. Its unfinished work is ranges of keys (low, high], each either
-- pending or leased to a batch. A range counts the processes that have died while they had it.
-- include: fleets/pages
-- exports: range_member, parse_range, add_pending_range, first_range_of, is_within, open_sweep
-- exports: close_sweep_if_done, drop_slot_if_empty, filled_slot_from

-- Returns the first slot from this one on that holds any account, or nil.
local function filled_slot_from(slot)
  local member = redis.call('ZRANGEBYLEX', ns.page_index, '[' .. slot_prefix(slot), '+', 'LIMIT', 0, 1)[1]
  return member and slot_of(member)
end

local function range_member(range) return range.high .. '\1' .. range.low .. '\1' .. range.deaths end

local function parse_range(member)
  local high, low, deaths = string.match(member, '^(.-)\1(.-)\1(%d+)$')
  return {low = low, high = high, deaths = tonumber(deaths)}
end

local function add_pending_range(low, high, deaths)
  redis.call('ZADD', ns.pending_ranges, 0, range_member({low = low, high = high, deaths = deaths}))
end

local function first_range(set, from, slot)
  local member = redis.call('ZRANGEBYLEX', set, from, up_to(slot_prefix(slot + 1)),
    'LIMIT', 0, 1)[1]
  return member and parse_range(member)
end

local function first_range_of(set, slot) return first_range(set, after(slot_prefix(slot)), slot) end

-- Returns whether any range in ns.pending_ranges or ns.leased_ranges, given as `set`, covers this key.
local function is_within(set, key)
  local range = first_range(set, '[' .. key, slot_of(key))
  return range and sorts_before(range.low, key)
end

-- One sweep serves all of the slot's turns so far, so missed turns merge into it. With no `turn` it is an extra
-- one, which counts as due only from the slot's next turn.
local function open_sweep(slot, turn)
  local state = read_slot(slot)
  write_slot(slot, {sweep = state.sweep + 1, began = now, shared = state.shared})
  if turn then schedules.plan_turn(slot, next_turn(slot)) end
  redis.call(turn and 'SREM' or 'SADD', ns.extra_sweeps, slot)
  redis.call('ZADD', ns.sweeps, turn or next_turn(slot), slot)
  redis.call('ZREMRANGEBYLEX', ns.newcomers, '[' .. slot_prefix(slot), '(' .. slot_prefix(slot + 1))
  local newcomers = redis.call('HGET', ns.new_counts, slot)
  redis.call('HDEL', ns.new_counts, slot)
  if newcomers then redis.call('HSET', ns.first_sweep_counts, slot, newcomers) end
  add_pending_range(slot_prefix(slot), slot_prefix(slot + 1), 0)
end

-- Schedules come and go, so their slots must leave nothing behind.
local function drop_slot_if_empty(slot)
  local is_in_use = redis.call('HEXISTS', ns.sizes, slot) == 1 or redis.call('ZSCORE', ns.sweeps, slot)
  if schedules.number_of(slot) > 0 and not is_in_use then redis.call('HDEL', ns.slots, slot) end
end

-- The slot's accounts may take the sweep's start as their `last_success` only once every range is done.
local function close_sweep_if_done(slot)
  if first_range_of(ns.pending_ranges, slot) or first_range_of(ns.leased_ranges, slot) then return end
  local state = read_slot(slot)
  state.shared = state.began
  write_slot(slot, state)
  redis.call('ZREM', ns.sweeps, slot)
  redis.call('HDEL', ns.first_sweep_counts, slot)
  if redis.call('SREM', ns.extra_sweeps, slot) == 1 then
    set_field('pass_done', number('pass_done') + accounts_in(slot))
  end
  drop_slot_if_empty(slot)
end
