-- Adds or removes accounts, unless their pages have changed since the caller read them.
-- args: fleet, space, swap, sync (its holder, if this is one),
--   noted (the caller knows of a sync in progress, and has noted what it touches)
-- ARGV[2..]: for a sync, the tokens that change; the keys removed; the text of each new page.
-- Returns 1, nil on a conflict, or the tokens that a sync must leave alone.
-- include: fleets/swaps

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
if not is_current(args.swap) then return false end
apply_swap(args.swap, 3, ARGV[3])
return 1
