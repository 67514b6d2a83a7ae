-- Opens the fleet `args.fleet`. If the caller gives `args.namespace`, the fleet must still have that one.
-- include: storage/leases
-- schema: FLEET_FIELDS
-- schema: NAMESPACE_KEYS
-- exports: fleet_key, fleet_hash, fleet, number, set_field, slot_count, namespace, ns, cursors, touched
-- exports: is_paused, is_leased, holds_role, lease_to, refuse_during_copy, random_below
-- exports: read_if_any, accounts_in, oldest_unfinished_turn, lag, drop_namespace, drop_copy, read_slot, write_slot

local fleet_key = root.fleet .. args.fleet
local fleet_hash = open_hash(fleet_key, FLEET_FIELDS)
local fleet, number, set_field = fleet_hash.fields, fleet_hash.number, fleet_hash.set
if not fleet.space or (args.namespace and args.namespace ~= fleet.space) then refuse('changed') end
local slot_count = tonumber(fleet.slots)
local namespace = prefix .. fleet.space .. ':'
-- `ns` names the Redis keys that hold this fleet's accounts, such as ns.records.
local ns = names_of(NAMESPACE_KEYS, namespace)
local cursors, touched = root.cursors .. args.fleet, root.touched .. args.fleet

-- Calls `read`, such as get_many, unless the Redis key is missing, as most are in a fleet with no trouble.
local function read_if_any(read, redis_key, names)
  return names[1] and redis.call('EXISTS', redis_key) == 1 and read(redis_key, names) or {}
end

local function accounts_in(slot) return tonumber(redis.call('HGET', ns.sizes, slot) or 0) end

local function is_paused()
  return fleet.paused and (not fleet.paused_until or number('paused_until') > now)
end

-- A fleet has two roles that only one process may hold at a time, each under a lease: 'copier' and 'syncer'.
local function is_leased(role) return fleet[role] and is_live(number(role .. '_until')) end

local function holds_role(role, holder) return fleet[role] == holder and is_leased(role) end

local function lease_to(role, holder)
  set_field(role, holder)
  set_field(role .. '_until', new_deadline)
end

-- A change that is made during a copy would be lost when the copy is swapped in. The caller tries again.
local function refuse_during_copy()
  if is_leased('copier') then refuse('copying') end
end

-- The generator's seed is stored with the fleet, so that the same history always gives the same choices.
local function random_below(count)
  local seed = tonumber(fleet.seed)
  if not seed then
    seed = number('created')
    for i = 1, #args.fleet do seed = (seed * 31 + string.byte(args.fleet, i)) % 2147483646 + 1 end
  end
  set_field('seed', seed * 48271 % 2147483647)
  return number('seed') % count
end

local function oldest_unfinished_turn()
  local oldest = step
  for _, set in ipairs({ns.turns, ns.sweeps, ns.next_in_turns}) do
    oldest = math.min(oldest, tonumber(redis.call('ZRANGE', set, 0, 0, 'WITHSCORES')[2] or step))
  end
  return oldest
end

-- Returns how long ago the step of the oldest unfinished turn ended.
local function lag() return math.max(0, now - (oldest_unfinished_turn() + 1) * args.tick) end

local function drop_namespace(name)
  if not name then return end
  for _, stored in pairs(NAMESPACE_KEYS) do redis.call('UNLINK', prefix .. name .. ':' .. stored) end
  redis.call('SREM', root.waitlists, prefix .. name .. ':')
end

local function drop_copy()
  if not fleet.copy then return end
  local copy = root.fleet .. fleet.copy
  drop_namespace(open_hash(copy, FLEET_FIELDS).fields.space)
  redis.call('UNLINK', copy, root.cursors .. fleet.copy)
  fleet_hash.delete('copy')
end

-- Returns a slot's {sweep, began, shared}: how many sweeps have opened, when the latest began, and when the
--   last finished one began. `shared` is the `last_success` of the slot's regular accounts.
local function read_slot(slot)
  local sweep, began, shared = string.match(
    redis.call('HGET', ns.slots, slot) or '', '^(%d+),(%d*),(%d*)$')
  local inherited = tonumber(fleet.inherited or '')
  return {sweep = tonumber(sweep or 0), began = tonumber(began or '') or inherited,
    shared = tonumber(shared or '') or inherited}
end

local function write_slot(slot, state)
  redis.call('HSET', ns.slots, slot,
    state.sweep .. ',' .. (state.began or '') .. ',' .. (state.shared or ''))
end
