-- Opens the fleet `args.fleet`. If `args.space` is given, the caller's layout must be current.
-- include: storage/store

local fleet_key = root .. 'fleet:' .. args.fleet
local fleet_hash = open_hash(fleet_key)
local fleet, number, set_field = fleet_hash.fields, fleet_hash.number, fleet_hash.set
if not fleet.space or (args.space and args.space ~= fleet.space) then
  return redis.error_reply('ACCTSCHED changed')
end
local slot_count = tonumber(fleet.slots)
local space = root .. fleet.space .. ':'
local cursors = root .. 'cursors:' .. args.fleet
local touched = root .. 'touched:' .. args.fleet

local function is_paused()
  return fleet.paused and (not fleet.paused_until or number('paused_until') > now)
end

-- The fleet has at most one `copier` and one `syncer`, each under a lease.
local function is_leased(role)
  return fleet[role] and math.abs(number(role .. '_until') - args.lease - now) < args.lease
end

local function lease_to(role, holder)
  set_field(role, holder)
  set_field(role .. '_until', now + args.lease)
end

-- The state is stored, so that a simulation gives the same result each time.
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
  for _, name in ipairs({'turns', 'sweeps'}) do
    oldest = math.min(oldest, tonumber(redis.call('ZRANGE', space .. name, 0, 0, 'WITHSCORES')[2] or step))
  end
  return oldest
end

-- A copy's turns begin with the oldest that the original had not served.
local function next_turn(slot)
  local first = fleet.first_step and number('first_step') or step + 1
  return first + (slot - first) % slot_count
end

local function drop_space(name)
  if not name then return end
  for _, kind in ipairs({'fences', 'pages', 'sizes', 'turns', 'slots', 'sweeps', 'todo', 'held', 'batches',
    'leases', 'busy', 'stuck', 'records', 'parked', 'flagged', 'failing', 'retry', 'asked', 'rerun',
    'aged', 'waiting', 'firsts', 'tracebacks', 'canaries', 'slow', 'unfinished', 'waiting_since', 'put_off', 'line'}) do
    redis.call('UNLINK', root .. name .. ':' .. kind)
  end
end

local function drop_copy()
  if not fleet.copy then return end
  local copy = root .. 'fleet:' .. fleet.copy
  drop_space(redis.call('HGET', copy, 'space'))
  redis.call('UNLINK', copy, root .. 'cursors:' .. fleet.copy)
  redis.call('HDEL', fleet_key, 'copy')
end

-- A slot's sweeps: how many have opened, when the latest began, and when the last finished one
-- began. The latter is the `last_success` that its healthy accounts share.
local function read_slot(slot)
  local sweep, began, shared = string.match(
    redis.call('HGET', space .. 'slots', slot) or '', '^(%d+),(%d*),(%d*)$')
  local inherited = tonumber(fleet.inherited or '')
  return {sweep = tonumber(sweep or 0), began = tonumber(began or '') or inherited,
    shared = tonumber(shared or '') or inherited}
end

local function write_slot(slot, state)
  redis.call('HSET', space .. 'slots', slot,
    state.sweep .. ',' .. (state.began or '') .. ',' .. (state.shared or ''))
end
