-- A swap replaces pages with those that the caller merged. It has: slots ({slot, sweep, is_empty, and
-- how it changes: growth, waiting, firsts} each), old_fences, old_pages (their ids), and new
-- ({last key, size, sweep} for each page). `unchanged` may list more fences that must still be there.
-- include: fleets/snapshots

-- Whether nothing that the caller read has changed since.
local function is_current(swap)
  for _, edit in ipairs(swap.slots) do
    if read_slot(edit.slot).sweep ~= edit.sweep then return false end
    if edit.is_empty and fences_from('[' .. slot_prefix(edit.slot), edit.slot, 1)[1] then return false end
  end
  local fences = swap.unchanged or swap.old_fences
  if fences[1] then
    for _, score in ipairs(redis.call('ZMSCORE', space .. 'fences', unpack(fences))) do
      if not score then return false end
    end
  end
  return true
end

-- The texts of the new pages follow ARGV[texts_after]. `removed` has the keys that leave, joined by \1.
local function apply_swap(swap, texts_after, removed)
  local last_page = number('last_page')
  -- The first write decides whether a full Redis refuses the script, and it lets a deletion through.
  if removed == '' then set_field('last_page', last_page) end
  call_with('ZREM', space .. 'fences', swap.old_fences)
  call_with('HDEL', space .. 'pages', swap.old_pages)

  local fences, pages = {}, {}
  for i, page in ipairs(swap.new) do
    local page_id = string.format('%d', last_page + i)
    append(fences, '0', string.format('%s\1%s\1%d\1%d', page[1], page_id, page[2], page[3]))
    append(pages, page_id, ARGV[texts_after + i])
  end
  call_with('ZADD', space .. 'fences', fences)
  call_with('HSET', space .. 'pages', pages)
  set_field('last_page', last_page + #swap.new)

  local growth = 0
  for _, edit in ipairs(swap.slots) do
    if redis.call('HINCRBY', space .. 'sizes', edit.slot, edit.growth) > 0 then
      redis.call('ZADD', space .. 'turns', 'NX', next_turn(edit.slot), edit.slot)
    else
      redis.call('HDEL', space .. 'sizes', edit.slot)
      redis.call('ZREM', space .. 'turns', edit.slot)
    end
    for _, newcomers in ipairs({'waiting', 'firsts'}) do
      if edit[newcomers] ~= 0 and redis.call('HINCRBY', space .. newcomers, edit.slot, edit[newcomers]) <= 0 then
        redis.call('HDEL', space .. newcomers, edit.slot)
      end
    end
    growth = growth + edit.growth
  end
  redis.call('HINCRBY', fleet_key, 'accounts', growth)

  if removed == '' then return end
  set_field('removals', number('removals') + 1)
  if redis.call('EXISTS', space .. 'flagged', space .. 'asked', cursors) > 0 then
    local keys = {}
    for key in string.gmatch(removed, '[^\1]+') do append(keys, key) end
    forget_accounts(keys)
  end
end
