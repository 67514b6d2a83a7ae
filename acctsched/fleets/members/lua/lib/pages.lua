-- Reads the format that fleets/members/pages.py describes and writes.
-- include: fleets/schedules
-- include: storage/bytes
-- exports: SWEPT, FIRST_SWEEP, NEW, slot_prefix, slot_of, token_of, after, up_to
-- exports: parse_index_entry, index_entries_from, last_index_entry_of, read_page, join_state_of
-- exports: with_join_states_after, position_after, walk_page

local SWEPT, FIRST_SWEEP, NEW = 2, 3, 4

-- The slots of accounts' own schedules have a longer prefix, which sorts after those of the fleet's own.
local LONG_PREFIX = string.byte('g')

local function slot_prefix(slot) return string.format(slot + 0 < SLOTS_PER_SCHEDULE and '%07x' or 'g%011x', slot) end

local function slot_of(key)
  return tonumber(string.byte(key) == LONG_PREFIX and string.sub(key, 2, 12) or string.sub(key, 1, 7), 16)
end

local function token_of(key) return string.sub(key, string.byte(key) == LONG_PREFIX and 13 or 8) end

-- These two give BYLEX bounds for members that are a key, or a key followed by a separator and more.
local function after(key) return '(' .. key .. '\2' end
local function up_to(key) return '[' .. key .. '\2' end

local function parse_index_entry(member)
  local last_key, page_id, size, sweep = string.match(member, '^([^\1]*)\1(%d+)\1(%d+)\1(%d+)$')
  return {last_key = last_key, page_id = page_id, size = tonumber(size), sweep = tonumber(sweep)}
end

local function index_entries_from(bound, slot, limit)
  return redis.call('ZRANGEBYLEX', ns.page_index, bound, '(' .. slot_prefix(slot + 1),
    'LIMIT', 0, limit)
end

local function last_index_entry_of(slot)
  return redis.call('ZREVRANGEBYLEX', ns.page_index, '(' .. slot_prefix(slot + 1), '[' .. slot_prefix(slot),
    'LIMIT', 0, 1)[1]
end

local loaded_pages = {}
local function read_page(entry)
  local id = entry.page_id
  loaded_pages[id] = loaded_pages[id] or redis.call('HGET', ns.pages, id) or ''
  return loaded_pages[id]
end

-- Returns an account's join state as of its slot's sweep number `sweep`, or nil if it is not a member.
local function join_state_of(key, sweep)
  local member = index_entries_from('[' .. key, slot_of(key), 1)[1]
  if not member then return nil end
  local entry = parse_index_entry(member)
  local page = read_page(entry)
  local _, last = string.find(page, '\1' .. token_of(key), 1, true)
  local join_state = last and string.byte(page, last + 1)
  if not join_state or join_state > NEW then return nil end
  return math.max(SWEPT, join_state - (sweep - entry.sweep))
end

-- Returns a page's text as of so many sweeps later.
local function with_join_states_after(page, sweeps)
  if sweeps == 0 or not (string.find(page, '\3', 1, true) or string.find(page, '\4', 1, true)) then return page end
  return (string.gsub(string.gsub(page, '\3', '\2'), '\4', sweeps > 1 and '\2' or '\3'))
end

-- Returns where the entries that sort after `token` begin.
local function position_after(page, token)
  local low, high = 1, #page + 1
  while low < high do
    local middle = math.floor((low + high) / 2)
    local found = string.match(page, '\1([^\1-\4]*)', middle)
    if found and not sorts_before(token, found) then low = middle + 1 else high = middle end
  end
  return string.find(page, '\1', low, true) or #page + 1
end

-- Goes `count` accounts past `key` in a page, or to the page's end. Returns the key there, and how far it
-- went.
local function walk_page(entry, key, count)
  local page = read_page(entry)
  local low = position_after(page, token_of(key))
  local taken = 0
  while true do
    low = string.find(page, '\1', low, true)
    if not low then return entry.last_key, taken end
    low, taken = low + 1, taken + 1
    if taken == count then return slot_prefix(slot_of(key)) .. string.match(page, '^[^\1-\4]*', low), taken end
  end
end
