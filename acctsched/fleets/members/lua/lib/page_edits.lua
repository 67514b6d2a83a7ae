-- Edits pages inside a script, for changes that no caller can merge beforehand. A page is written once, however
-- many of the accounts it holds.
-- include: fleets/swaps
-- exports: page_edits

-- fleets/members/pages.py has the same limit.
local PAGE_BYTES = 4080
local page_edits = {}

local function last_token_of(text)
  local at = #text - 1
  while string.byte(text, at) ~= 1 do at = at - 1 end
  return string.sub(text, at + 1, -2)
end

-- Returns the page that holds `key`, or that is to hold it. `drafts` has those found so far, in a list and by name.
local function draft_for(drafts, key, growth)
  local slot = slot_of(key)
  local member = index_entries_from('[' .. key, slot, 1)[1] or last_index_entry_of(slot)
  local name = member or slot_prefix(slot)
  if not drafts[name] then
    local entry = member and parse_index_entry(member)
    -- A newcomer's join state is as of the slot's latest sweep, so the others on its page must be too.
    local sweep = growth > 0 and read_slot(slot).sweep or entry.sweep
    drafts[name] = {slot = slot, sweep = sweep, member = member, entry = entry, splices = {},
      text = entry and with_join_states_after(read_page(entry), sweep - entry.sweep) or ''}
    append(drafts, drafts[name])
  end
  return drafts[name]
end

-- A splice replaces the bytes from `from` to just before `to` with `text`.
local function spliced(page, splices)
  table.sort(splices, function(a, b) return a.from < b.from or a.from == b.from and sorts_before(a.text, b.text) end)
  local pieces, at = {}, 1
  for _, splice in ipairs(splices) do
    append(pieces, string.sub(page, at, splice.from - 1), splice.text)
    at = splice.to
  end
  append(pieces, string.sub(page, at))
  return table.concat(pieces)
end

-- Describes how each slot changes, as in a swap.
local function slot_edits(accounts, growth)
  local edits, by_slot = {}, {}
  for _, account in ipairs(accounts) do
    local slot, token = slot_of(account.key), token_of(account.key)
    if not by_slot[slot] then
      by_slot[slot] = {slot = slot, growth = 0, new = 0, first_sweep = 0, tokens = {}, span = {token, token}}
      append(edits, by_slot[slot])
    end
    local edit = by_slot[slot]
    append(edit.tokens, token)
    edit.growth = edit.growth + growth
    if account.join_state == NEW then edit.new = edit.new + growth end
    if account.join_state == FIRST_SWEEP then edit.first_sweep = edit.first_sweep + growth end
    if sorts_before(token, edit.span[1]) then edit.span[1] = token end
    if sorts_before(edit.span[2], token) then edit.span[2] = token end
  end
  return edits
end

local function edit_pages(accounts, growth, splice_for)
  local drafts = {}
  for _, account in ipairs(accounts) do
    local draft = draft_for(drafts, account.key, growth)
    append(draft.splices, splice_for(draft.text, token_of(account.key), account.join_state))
  end

  local swap = {slots = slot_edits(accounts, growth), old_entries = {}, old_pages = {}, new = {}, is_reschedule = true}
  local texts = {}
  local function write(draft, text, size)
    local middle = #text > PAGE_BYTES and string.find(text, '\1', math.floor(#text / 2), true)
    if middle then
      local first = string.sub(text, 1, middle - 1)
      local in_first = select(2, string.gsub(first, '\1', ''))
      write(draft, first, in_first)
      write(draft, string.sub(text, middle), size - in_first)
    elseif text ~= '' then
      append(swap.new, {slot_prefix(draft.slot) .. last_token_of(text), size, draft.sweep})
      append(texts, text)
    end
  end
  for _, draft in ipairs(drafts) do
    append(swap.old_entries, draft.member)
    append(swap.old_pages, draft.entry and draft.entry.page_id)
    write(draft, spliced(draft.text, draft.splices), (draft.entry and draft.entry.size or 0) + growth * #draft.splices)
  end
  apply_swap(swap, texts, 0, '')
end

-- `accounts` are distinct members, each as {key, join_state}.
function page_edits.take_out(accounts)
  edit_pages(accounts, -1, function(page, token)
    local first, last = string.find(page, '\1' .. token, 1, true)
    return {from = first, to = last + 2, text = ''}
  end)
end

-- `accounts` are distinct and in no page, each as {key, join_state}.
function page_edits.put_in(accounts)
  edit_pages(accounts, 1, function(page, token, join_state)
    local at = position_after(page, token)
    return {from = at, to = at, text = '\1' .. token .. string.char(join_state)}
  end)
end
