-- Takes accounts out of one fleet and puts them in another with their snapshots, in one change.
-- args: source and target ({fleet, namespace, swap, has_schedules} each), keys (in the source), new_keys (by
--   token, for those that the target lacks), force (also move those that a batch has leased)
-- ARGV[2..]: the text of each new page, first the target's and then the source's.
-- Returns 1, or nil if pages have changed or a call has begun since the caller looked.
-- include: storage/leases
-- include: fleets/move_log

local calls_end = 0

-- The libraries work on the one fleet that `args` names, so each fleet gets them in its own scope.
local function open_fleet(args) -- luacheck: ignore 431
-- include: fleets/swaps
  refuse_during_copy()
  if schedules.are_used() and not args.has_schedules then refuse('changed') end

  local function snapshot_to_move(key, may_be_leased)
    local snapshot = read_snapshot(key, read_record(key))
    if is_unleased(key) then return snapshot end
    if not may_be_leased or redis.call('SISMEMBER', ns.stuck, key) == 1 then return nil end
    -- The account's call goes on in this fleet, so the other fleet must wait until that call has timed out.
    calls_end = now + number('timeout') + args.lease
    snapshot.due = math.max(not_before_of(snapshot.record), calls_end)
    snapshot.record, snapshot.next_in = with_not_before(snapshot.record, snapshot.due), false
    return snapshot
  end

  local function apply(texts_after, removed, snapshots, tokens)
    apply_swap(args.swap, ARGV, texts_after, removed)
    -- An export reads this count to tell moved accounts from lost ones.
    if removed ~= '' then set_field('moved_away', number('moved_away') + #tokens) end
    if removed == '' and calls_end > number('moved_calls_end') then set_field('moved_calls_end', calls_end) end
    write_snapshots(snapshots)
    if is_leased('syncer') then call_in_chunks('SADD', touched, tokens) end
  end

  local can_swap = is_current(args.swap) and not members_elsewhere(args.swap)[1]
  return {is_current = can_swap, snapshot_to_move = snapshot_to_move, apply = apply, token_of = token_of}
end

local fleets = {}
for _, side in ipairs({'source', 'target'}) do
  fleets[side] = open_fleet(setmetatable(args[side], {__index = args}))
  if not fleets[side].is_current then return false end
end

local snapshots, tokens = {}, {}
for i, key in ipairs(args.keys) do
  local found = fleets.source.snapshot_to_move(key, args.force)
  if not found then return false end
  tokens[i] = fleets.source.token_of(key)
  local new_key = args.new_keys[tokens[i]]
  if new_key then snapshots[new_key] = found end
end
fleets.target.apply(1, '', snapshots, tokens)
fleets.source.apply(1 + #args.target.swap.new, table.concat(args.keys, '\1'), {}, tokens)
log_move(args.source.fleet, args.target.fleet, tokens)
return 1
