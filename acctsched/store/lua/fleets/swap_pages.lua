-- Replaces pages with those that the caller merged, if none has changed since it read them.
-- args: fleet, space, edits ({slot, sweep, old fences, new {last key, size} pairs,
--   the change in how many are marked waiting and first} each)
--   histories (of added accounts that come from another fleet), sync (its holder, if this is one),
--   noted (the caller knows of a sync in progress, and has noted what it touches)
-- ARGV[2..]: for a sync, the tokens that change; the text of each new page; the keys removed.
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
for _, edit in ipairs(args.edits) do
  if read_slot(edit.slot).sweep ~= edit.sweep then return false end
  if not edit.old[1] and fences_from('[' .. slot_prefix(edit.slot), edit.slot, 1)[1] then
    return false
  end
  for _, member in ipairs(edit.old) do
    if not redis.call('ZSCORE', space .. 'fences', member) then return false end
  end
end

local removed = ARGV[#ARGV]
local page_id, next_page = number('last_page'), 3
if removed == '' then
  -- The first write decides whether a full Redis refuses the script.
  set_field('last_page', page_id)
end

local growth = 0
for _, edit in ipairs(args.edits) do
  local change = 0
  for _, member in ipairs(edit.old) do
    local fence = parse_fence(member)
    redis.call('ZREM', space .. 'fences', member)
    redis.call('HDEL', space .. 'pages', fence.page_id)
    change = change - fence.size
  end
  for _, page in ipairs(edit.new) do
    page_id = page_id + 1
    redis.call('ZADD', space .. 'fences', 0, table.concat({page[1], page_id, page[2], edit.sweep}, '\1'))
    redis.call('HSET', space .. 'pages', page_id, ARGV[next_page])
    change, next_page = change + page[2], next_page + 1
  end
  if redis.call('HINCRBY', space .. 'sizes', edit.slot, change) > 0 then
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
  growth = growth + change
end
set_field('last_page', page_id)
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
