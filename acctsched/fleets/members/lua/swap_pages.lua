-- Adds, removes or resets accounts, unless their pages have changed since the caller read them.
-- args: fleet, namespace, swap, has_schedules (as the caller knows the fleet), sync (its holder, if this is one),
--   noted (the caller knows of a sync in progress, and has noted what it touches)
-- ARGV[2..]: for a sync, the tokens that change; the keys removed; the text of each new page.
-- Returns {swapped (not on a conflict), touched (tokens that others have edited, which a sync leaves alone),
--   elsewhere (tokens that cannot be added, as they are members on another schedule)}.
-- include: fleets/swaps

refuse_during_copy()
if schedules.are_used() and not args.has_schedules then refuse('changed') end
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
local elsewhere = members_elsewhere(args.swap)
if elsewhere[1] then return by_name({elsewhere = elsewhere}) end
apply_swap(args.swap, ARGV, 3, ARGV[3])
return by_name({swapped = true})
