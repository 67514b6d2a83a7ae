-- Replaces pages with those that the caller merged, if none has changed since it read them.
-- args: fleet, space, slots ({slot, sweep, is_empty, and how it changes: growth, waiting, firsts} each),
--   old_fences, old_pages (their ids), new ({last key, size, sweep} for each page),
--   histories (of added accounts that come from another fleet), sync (its holder, if this is one),
--   noted (the caller knows of a sync in progress, and has noted what it touches)
-- ARGV[2..]: for a sync, the tokens that change; the keys removed; the text of each new page.
-- Returns 1, nil on a conflict, or the tokens that a sync must leave alone.
-- include: transfer

if is_leased('copier') then return redis.error_reply('ACCTSCHED copying') end
if args.sync then
  if fleet.syncer ~= args.sync or not is_leased('syncer') then return redis.error_reply('ACCTSCHED sync') end
  local kept = {}
  for token in string.gmatch(redis.call('EXISTS', touched) == 1 and ARGV[2] or '', '[^\1]+') do
    if redis.call('SISMEMBER', touched, token) == 1 then append(kept, token) end
  end
  if kept[1] then return kept end
elseif is_leased('syncer') and not args.noted then
  return redis.error_reply('ACCTSCHED changed')
end
for _, edit in ipairs(args.slots) do
  if read_slot(edit.slot).sweep ~= edit.sweep then return false end
  if edit.is_empty and fences_from('[' .. slot_prefix(edit.slot), edit.slot, 1)[1] then return false end
end
if args.old_fences[1] then
  for _, score in ipairs(redis.call('ZMSCORE', space .. 'fences', unpack(args.old_fences))) do
    if not score then return false end
  end
end

local removed, last_page = ARGV[3], number('last_page')
-- The first write decides whether a full Redis refuses the script, and it lets a deletion through.
if removed == '' then set_field('last_page', last_page) end
call_with('ZREM', space .. 'fences', args.old_fences)
call_with('HDEL', space .. 'pages', args.old_pages)

local fences, pages = {}, {}
for i, page in ipairs(args.new) do
  local page_id = string.format('%d', last_page + i)
  append(fences, '0', string.format('%s\1%s\1%d\1%d', page[1], page_id, page[2], page[3]))
  append(pages, page_id, ARGV[3 + i])
end
call_with('ZADD', space .. 'fences', fences)
call_with('HSET', space .. 'pages', pages)
set_field('last_page', last_page + #args.new)

local growth = 0
for _, edit in ipairs(args.slots) do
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
write_histories(args.histories)

if removed ~= '' then
  set_field('removals', number('removals') + 1)
  if redis.call('EXISTS', space .. 'flagged', space .. 'asked', cursors) > 0 then
    local keys = {}
    for key in string.gmatch(removed, '[^\1]+') do append(keys, key) end
    forget_accounts(keys)
  end
end
return 1
