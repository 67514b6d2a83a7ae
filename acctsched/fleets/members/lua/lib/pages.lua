-- Reads the format that store/pages.py describes and writes.
-- include: fleets/fleet

local SETTLED, FIRST, WAITING = 2, 3, 4

local function slot_prefix(slot) return string.format('%07x', slot) end
local function slot_of(key) return tonumber(string.sub(key, 1, 7), 16) end
local function token_of(key) return string.sub(key, 8) end

-- Bounds for BYLEX on members that are a key, or begin with one and a separator.
local function after(key) return '(' .. key .. '\2' end
local function up_to(key) return '[' .. key .. '\2' end

-- Byte order, as BYLEX uses. Lua's own < follows the server's locale.
local function sorts_before(a, b)
  for i = 1, math.min(#a, #b) do
    local x, y = string.byte(a, i), string.byte(b, i)
    if x ~= y then return x < y end
  end
  return #a < #b
end

local function parse_fence(member)
  local last_key, page_id, size, sweep = string.match(member, '^(.-)\1(%d+)\1(%d+)\1(%d+)$')
  return {last_key = last_key, page_id = page_id, size = tonumber(size), sweep = tonumber(sweep)}
end

local function fences_from(bound, slot, limit)
  return redis.call('ZRANGEBYLEX', space .. 'fences', bound, '(' .. slot_prefix(slot + 1),
    'LIMIT', 0, limit)
end

local loaded_pages = {}
local function read_page(fence)
  local id = fence.page_id
  loaded_pages[id] = loaded_pages[id] or redis.call('HGET', space .. 'pages', id) or ''
  return loaded_pages[id]
end

-- An account's mark as of its slot's sweep number `sweep`, or nil if it is not a member.
local function mark_of(key, sweep)
  local member = fences_from('[' .. key, slot_of(key), 1)[1]
  if not member then return nil end
  local fence = parse_fence(member)
  local page = read_page(fence)
  local _, last = string.find(page, '\1' .. token_of(key), 1, true)
  local mark = last and string.byte(page, last + 1)
  if not mark or mark > WAITING then return nil end
  return math.max(SETTLED, mark - (sweep - fence.sweep))
end

-- Goes `count` entries past `key` in a page, or to its end. Returns the key there, and how far it went.
local function walk_page(fence, key, count)
  local page, token = read_page(fence), token_of(key)
  local low, high = 1, #page + 1
  while low < high do
    local middle = math.floor((low + high) / 2)
    local found = string.match(page, '\1([^\1-\4]*)', middle)
    if found and not sorts_before(token, found) then low = middle + 1 else high = middle end
  end
  local taken = 0
  while true do
    low = string.find(page, '\1', low, true)
    if not low then return fence.last_key, taken end
    low, taken = low + 1, taken + 1
    if taken == count then return string.sub(key, 1, 7) .. string.match(page, '^[^\1-\4]*', low), taken end
  end
end
