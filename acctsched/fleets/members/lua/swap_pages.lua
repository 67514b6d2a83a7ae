-- Adds or removes accounts, unless their pages have changed since the caller read them.
-- args: fleet, namespace, swap, sync (its holder, if this is one),
--   noted (the caller knows of a sync in progress, and has noted what it touches)
-- ARGV[2..]: for a sync, the tokens that change; the keys removed; the text of each new page.
-- Returns {swapped (not on a conflict), touched (tokens that others have edited, which a sync leaves alone)}.
-- include: fleets/swaps

refuse_during_copy()
if args.sync then
  if not holds_role('syncer', args.sync) then refuse('sync') end
  local kept = {}
  for token in string.gmatch(redis.call('EXISTS', touched) == 1 and ARGV[2] or '', '[^\1]+') do
    if redis.call('SISMEMBER', touched, token) == 1 then append(kept, token) end
  end
  if kept[1] then return by_name({touched = kept}) end
elseif is_leased('syncer') and not args.noted then
  refuse('changed')
end
if not is_current(args.swap) then return by_name({swapped = false}) end
apply_swap(args.swap, 3, ARGV[3])
return by_name({swapped = true})
