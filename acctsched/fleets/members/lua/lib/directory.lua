-- The directory gives the slot of each account that has a schedule of its own, as that does not follow from
-- its id. A field for each would take 70 bytes, so ns.directory has buckets of about two dozen entries, each
-- "\1token\2number:place". It grows by linear hashing, one bucket at a time.
-- include: fleets/pages
-- exports: directory, locate

local ENTRIES_PER_BUCKET = 24
local directory, bucket_count = {}, nil

local function count_buckets()
  bucket_count = bucket_count or tonumber(redis.call('HGET', ns.directory, 'buckets') or 1)
  return bucket_count
end

-- Returns the largest power of two that is at most `count`.
local function level_of(count) return 2 ^ (select(2, math.frexp(count)) - 1) end

local function bucket_of(token)
  local hash, bytes, level = 0, {string.byte(token, 1, -1)}, level_of(count_buckets())
  for i = 1, #bytes do hash = (hash * 1021 + bytes[i]) % 2147483647 end
  local bucket = hash % (2 * level)
  return string.format('%d', bucket < bucket_count and bucket or bucket - level)
end

local function read_bucket(bucket) return redis.call('HGET', ns.directory, bucket) or '' end

local function write_bucket(bucket, text)
  if text == '' then redis.call('HDEL', ns.directory, bucket) else redis.call('HSET', ns.directory, bucket, text) end
end

local function split_next_bucket()
  local old, new = string.format('%d', bucket_count - level_of(bucket_count)), string.format('%d', bucket_count)
  bucket_count = redis.call('HINCRBY', ns.directory, 'buckets', bucket_count == 1 and 2 or 1)
  local entries = {[old] = {}, [new] = {}}
  for entry, token in string.gmatch(read_bucket(old), '(\1([^\2]*)[^\1]*)') do append(entries[bucket_of(token)], entry) end
  for bucket, its_entries in pairs(entries) do write_bucket(bucket, table.concat(its_entries)) end
end

function directory.slot_of(token)
  if number('scheduled') == 0 then return nil end
  local text = read_bucket(bucket_of(token))
  local _, last = string.find(text, '\1' .. token .. '\2', 1, true)
  if not last then return nil end
  local its_number, place = string.match(text, '^(%d+):(%d+)', last + 1)
  return its_number * SLOTS_PER_SCHEDULE + place
end

function directory.add(tokens, slot)
  while number('scheduled') > count_buckets() * ENTRIES_PER_BUCKET do split_next_bucket() end
  local ending = string.format('\2%d:%d', schedules.number_of(slot), slot % SLOTS_PER_SCHEDULE)
  for _, token in ipairs(tokens) do
    local bucket = bucket_of(token)
    write_bucket(bucket, read_bucket(bucket) .. '\1' .. token .. ending)
  end
end

function directory.remove(tokens)
  for _, token in ipairs(tokens) do
    local bucket = bucket_of(token)
    local text = read_bucket(bucket)
    local first, last = string.find(text, '\1' .. token .. '\2', 1, true)
    if first then
      write_bucket(bucket, string.sub(text, 1, first - 1) .. string.sub(text, string.find(text, '\1', last, true) or #text + 1))
    end
  end
  if number('scheduled') > 0 then return end
  redis.call('UNLINK', ns.directory)
  bucket_count = nil
end

-- Callers give an account's home key, which it would have on the fleet's schedule. This returns its true key.
local function locate(key)
  local slot = number('scheduled') > 0 and directory.slot_of(token_of(key))
  return slot and slot_prefix(slot) .. token_of(key) or key
end
