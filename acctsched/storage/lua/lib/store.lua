-- Every script begins with this: it reads the arguments and the clock, and checks that the stored data
-- belongs to the caller's app and has its format and tick. KEYS[1] is the meta hash.
-- schema: ROOT_KEYS
-- schema: META_FIELDS
-- exports: meta, prefix, args, refuse, names_of, root, META, clock, now, step, MAX_STEPS_BACK, SILENT_STEPS
-- exports: record_format, use_latest_format, read_hash, open_hash, by_name, decode_table, append, call_in_chunks, get_many
-- exports: get_scores

local meta = KEYS[1]
local prefix = string.sub(meta, 1, -5)
local args = cjson.decode(ARGV[1])

-- Ends the script. storage/connection.py turns the reason into an exception.
local function refuse(reason) error('ACCTSCHED ' .. reason, 0) end

local function fail_as_unlisted(name) error("'" .. name .. "' is not listed in storage/schema.py", 3) end

-- Returns a table in which each name of a schema gives `start` plus its stored name. Other names fail.
local function names_of(schema, start)
  return setmetatable({}, {__index = function(known, name)
    known[name] = start .. (schema[name] or fail_as_unlisted(name))
    return known[name]
  end})
end

local root, META = names_of(ROOT_KEYS, prefix), names_of(META_FIELDS, '')

local stored_format, stored_tick, stored_owner =
  unpack(redis.call('HMGET', meta, META.format, META.tick, META.owner))
-- The caller chose its key prefix by who owned the data then, and must choose again if that has changed.
-- `args.owner` is true if the data had no owner.
if args.owner and (args.owner ~= (stored_owner or true)
  or (args.own_meta_key and redis.call('EXISTS', args.own_meta_key) == 1)) then
  refuse('owner')
end
if stored_format and (tonumber(stored_format) or math.huge) > args.format then refuse('format ' .. stored_format) end
if stored_tick and tonumber(stored_tick) ~= args.tick then refuse('tick ' .. stored_tick) end

local function read_redis_clock()
  local time = redis.call('TIME')
  return {now = time[1] * 1000 + math.floor(time[2] / 1000), rounding = 1, longest_wait = math.huge,
    shortest_expiry = 1}
end

-- A simulation gives its own clock. Besides `now`, a clock has `rounding` (how much later the true time may be),
-- `longest_wait` (how long a process may sleep for it) and `shortest_expiry` (the least time to live for a Redis key).
local clock = args.clock or read_redis_clock()
local now = clock.now
local step = math.floor(now / args.tick)

-- A time that is this many steps too far ahead was planned on a wrong clock, and is planned again.
local MAX_STEPS_BACK = 5
local SILENT_STEPS = args.silent_steps

-- The first script that stores anything also records the format, tick and owner.
local function record_format()
  if stored_format then return end
  redis.call('HSET', meta, META.format, 1, META.tick, args.tick, META.owner, args.first_owner or '')
  if args.registry_key then redis.call('HSET', args.registry_key, prefix, args.first_owner) end
end

-- Call this before storing what format 1 lacks. Release 0.1.0 then refuses the store, rather than misread it.
local function use_latest_format()
  if tonumber(stored_format or 1) == args.format then return end
  redis.call('HSET', meta, META.format, args.format)
  stored_format = args.format
end

local function read_hash(redis_key)
  local flat, fields = redis.call('HGETALL', redis_key), {}
  for i = 1, #flat, 2 do fields[flat[i]] = flat[i + 1] end
  return fields
end

-- Reads a hash once. `set` and `delete` change both Redis and `fields`. A field outside `schema` fails.
local function open_hash(redis_key, schema)
  local function check(_, field)
    if not (schema[field] or schema[string.match(field, '^[^:]*:')]) then fail_as_unlisted(field) end
  end
  local fields = setmetatable(read_hash(redis_key), {__index = check})
  return {
    fields = fields,
    number = function(field) return tonumber(fields[field] or 0) end,
    set = function(field, value)
      check(fields, field)
      fields[field] = value
      redis.call('HSET', redis_key, field, value)
    end,
    delete = function(...)
      for _, field in ipairs({...}) do
        check(fields, field)
        fields[field] = nil
      end
      redis.call('HDEL', redis_key, ...)
    end,
  }
end

-- Redis drops the names from a table that a script returns, so this lists each name before its value.
local function by_name(fields)
  local flat = {}
  for name, value in pairs(fields) do
    flat[#flat + 1] = name
    flat[#flat + 1] = value
  end
  return flat
end

-- Returns nil for text that is missing or corrupt.
local function decode_table(text)
  if not text then return nil end
  local readable, value = pcall(cjson.decode, text)
  return readable and type(value) == 'table' and value or nil
end

-- Adds one or two values to a list. A `first` of nil adds nothing.
local function append(list, first, second)
  list[#list + 1] = first
  if second then list[#list + 1] = second end
end

-- Runs a command with a list of any length as its arguments. A single unpack fails at 8,000 items.
local function call_in_chunks(command, name, list)
  for i = 1, #list, 4000 do
    redis.call(command, name, unpack(list, i, math.min(i + 3999, #list)))
  end
end

local function read_in_chunks(command, name, fields)
  local values = {}
  for i = 1, #fields, 4000 do
    for j, value in ipairs(redis.call(command, name, unpack(fields, i, math.min(i + 3999, #fields)))) do
      values[i + j - 1] = value
    end
  end
  return values
end

local function get_many(hash, fields) return read_in_chunks('HMGET', hash, fields) end

local function get_scores(set, members) return read_in_chunks('ZMSCORE', set, members) end
