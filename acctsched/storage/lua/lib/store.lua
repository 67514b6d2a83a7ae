-- Opens every script: the arguments, the clock, and a check that the stored data is ours to read.
-- KEYS[1] is the meta hash; every other key is derived from it (docs/architecture.md lists them).
local meta = KEYS[1]
local root = string.sub(meta, 1, -5)
local args = cjson.decode(ARGV[1])

local stamp = redis.call('HMGET', meta, 'format', 'tick', 'owner')
-- The caller chose this key prefix by who owned it then. `owner` is true for nobody.
if args.owner and (args.owner ~= (stamp[3] or true)
  or (args.own_meta_key and redis.call('EXISTS', args.own_meta_key) == 1)) then
  return redis.error_reply('ACCTSCHED owner')
end
if stamp[1] and tonumber(stamp[1]) ~= args.format then
  return redis.error_reply('ACCTSCHED format ' .. stamp[1])
end
if stamp[2] and tonumber(stamp[2]) ~= args.tick then
  return redis.error_reply('ACCTSCHED tick ' .. stamp[2])
end

local now = args.now
if not now then
  local time = redis.call('TIME')
  now = time[1] * 1000 + math.floor(time[2] / 1000)
end
local step = math.floor(now / args.tick)

-- A clock that falls back by more than this has been corrected, and plans are made anew.
local MAX_STEPS_BACK = 5
local SILENT_STEPS = args.silent_steps

local function stamp_store()
  if stamp[1] then return end
  redis.call('HSET', meta, 'format', args.format, 'tick', args.tick, 'owner', args.first_owner or '')
  if args.registry_key then redis.call('HSET', args.registry_key, root, args.first_owner) end
end

-- A hash, read once. `set` writes through.
local function open_hash(name)
  local flat, fields = redis.call('HGETALL', name), {}
  for i = 1, #flat, 2 do fields[flat[i]] = flat[i + 1] end
  return {
    fields = fields,
    number = function(field) return tonumber(fields[field] or 0) end,
    set = function(field, value)
      fields[field] = value
      redis.call('HSET', name, field, value)
    end,
  }
end

local function append(list, first, second)
  list[#list + 1] = first
  if second then list[#list + 1] = second end
end

-- One command for a list of any length: unpack fails at 8,000 items.
local function call_with(command, name, list)
  for i = 1, #list, 4000 do
    redis.call(command, name, unpack(list, i, math.min(i + 3999, #list)))
  end
end

local function get_many(name, fields)
  local values = {}
  for i = 1, #fields, 4000 do
    for j, value in ipairs(redis.call('HMGET', name, unpack(fields, i, math.min(i + 3999, #fields)))) do
      values[i + j - 1] = value
    end
  end
  return values
end
