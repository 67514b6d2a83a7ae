-- A buffer stands between a script and one hash or sorted set. Code can then handle one entry at a time, while
-- Redis gets one command for all the reads that `load` announces, and two for all the writes.
-- A script that writes to a buffer must return through `commit`.
-- include: storage/store
-- exports: hash_buffer, sorted_set_buffer, commit

local Buffer = {}
Buffer.__index = Buffer
local buffers = {}

local function new_buffer(redis_key, fields)
  fields.redis_key, fields.values, fields.changed = redis_key, {}, {}
  buffers[redis_key] = setmetatable(fields, Buffer)
  return fields
end

-- `decode` gets an entry's text and name, and may return nil for one that is corrupt.
local function hash_buffer(redis_key, decode, encode)
  return buffers[redis_key]
    or new_buffer(redis_key, {read = 'HMGET', write = 'HSET', delete = 'HDEL', decode = decode, encode = encode})
end

-- An entry's value is its score.
local function sorted_set_buffer(redis_key)
  return buffers[redis_key] or new_buffer(redis_key, {read = 'ZMSCORE', write = 'ZADD', delete = 'ZREM'})
end

-- Reads a few hundred entries at most, and only those from `first` to `last` if they are given.
function Buffer:load(names, first, last)
  if not names[1] then return end
  local values, decode, before = self.values, self.decode, (first or 1) - 1
  local texts = redis.call(self.read, self.redis_key, unpack(names, before + 1, last or #names))
  for i = 1, #texts do
    local name, text = names[before + i], texts[i]
    if values[name] == nil then
      if text and decode then values[name] = decode(text, name) or false else values[name] = text end
    end
  end
end

function Buffer:get(name)
  local value = self.values[name]
  if value ~= nil then return value or nil end
  self:load({name})
  return self.values[name] or nil
end

-- A value of nil deletes the entry. A table that is changed in place must be set again.
function Buffer:set(name, value)
  self.changed[name], self.values[name] = value or false, value or false
end

-- Many entries get the same score, and spelling a number out is slow.
local score_texts = setmetatable({}, {__index = function(known, score)
  known[score] = type(score) == 'number' and string.format('%.17g', score) or score
  return known[score]
end})

function Buffer:flush()
  if next(self.changed) == nil then return end
  local encode, written, count, deleted = self.encode, {}, 0, {}
  for name, value in pairs(self.changed) do
    if not value then
      deleted[#deleted + 1] = name
    elseif encode then
      written[count + 1], written[count + 2], count = name, encode(value), count + 2
    else
      written[count + 1], written[count + 2], count = score_texts[value], name, count + 2
    end
  end
  call_in_chunks(self.delete, self.redis_key, deleted)
  call_in_chunks(self.write, self.redis_key, written)
  self.changed = {}
end

-- Runs a command that reads the whole key, such as ZRANGE, with this script's changes in it.
function Buffer:query(command, ...)
  self:flush()
  return redis.call(command, self.redis_key, ...)
end

local function commit(reply)
  for _, buffer in pairs(buffers) do buffer:flush() end
  return reply
end
