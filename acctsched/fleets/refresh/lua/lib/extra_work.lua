-- Work that runs only when nothing else is due: newcomers' first runs, and then the pass of a `refresh_all`.
--
-- With first_run="now", an edit lists each span of keys that it added to in ns.newcomers. Those are turned
-- into entries of the due set ns.first_runs a few at a time, so that a million newcomers take no memory.
--
-- A pass opens an extra sweep of each slot in order, from `pass_from` on. That leaves the slot's turn as it is.
-- include: fleets/records
-- exports: extra_work

-- In the order of due work, these two places come after every instant.
local extra_work = {FIRST_RUN_PLACE = 1e15, PASS_PLACE = 2e15}
local ENOUGH_FIRST_RUNS, MOST_PAGES = 200, 16

-- Adds a page's newcomers from `first` to `last` to `keys`.
local function find_newcomers(keys, page, first, last)
  local from = position_after(page, token_of(first))
  local start = math.min(from, string.find(page, '\1' .. token_of(first) .. '\4', 1, true) or from)
  local part, key_start = string.sub(page, start, position_after(page, token_of(last)) - 1), slot_prefix(slot_of(first))
  for token in string.gmatch(part, '\1([^\1-\4]*)\4') do append(keys, key_start .. token) end
end

-- Tops ns.first_runs up from the spans in ns.newcomers. A span that goes on past one page is put back, shortened.
function extra_work.fill_first_runs()
  local keys = {}
  for _ = 1, MOST_PAGES do
    local span = redis.call('ZRANGE', ns.newcomers, 0, 0)[1]
    if not span or #keys + redis.call('ZCARD', ns.first_runs) >= ENOUGH_FIRST_RUNS then break end
    redis.call('ZREM', ns.newcomers, span)
    local first, last = string.match(span, '^(.-)\1(.*)$')
    local slot = slot_of(first)
    local members = index_entries_from('[' .. first, slot, 2)
    local entry = members[1] and parse_index_entry(members[1])
    if entry and entry.sweep == read_slot(slot).sweep then find_newcomers(keys, read_page(entry), first, last) end
    if members[2] and sorts_before(entry.last_key, last) then
      local following = string.match(read_page(parse_index_entry(members[2])), '^\1([^\1-\4]*)')
      redis.call('ZADD', ns.newcomers, 0, slot_prefix(slot) .. following .. '\1' .. last)
    end
  end
  local entries, with_next_in = {}, next_in.read_entries(keys)
  for i, record in ipairs(get_many(ns.records, keys)) do
    if not (record or with_next_in[i]) then append(entries, now, keys[i]) end
  end
  call_in_chunks('ZADD', ns.first_runs, entries)
end

-- Returns the slot that the pass sweeps next. It ends the pass once none is left or still being swept.
function extra_work.next_of_pass()
  if not fleet.pass_from then return nil end
  local slot = filled_slot_from(number('pass_from'))
  if slot then return slot end
  if redis.call('EXISTS', ns.extra_sweeps) == 0 then
    fleet_hash.delete('pass_from')
    set_field('pass_ended', now)
  end
end
