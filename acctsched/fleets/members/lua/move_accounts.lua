-- Takes accounts out of one fleet and puts them in another with their histories, in one change.
-- args: source and target ({fleet, space, swap} each), keys (in the source), new_keys (by token, for
--   those that the target lacks), force (also move those that a batch holds)
-- ARGV[2..]: the text of each new page, first the target's and then the source's.
-- Returns 1, or nil if pages have changed or a call has begun since the caller looked.
-- include: storage/store

local calls_end = 0

-- The libraries work on the one fleet that `args` names, so each fleet gets them in its own scope.
local function open_fleet(args)
-- include: fleets/swaps
  if is_leased('copier') then return redis.error_reply('ACCTSCHED copying') end

  local function history_to_move(key, may_be_held)
    local history = read_history(key, read_record(key))
    if is_free(key) then return history end
    if not may_be_held or redis.call('SISMEMBER', space .. 'stuck', key) == 1 then return nil end
    -- Its call goes on here, so the other fleet waits until that must have ended.
    calls_end = now + number('timeout') + args.lease
    history.due = math.max(not_before_of(history.record), calls_end)
    history.record = with_not_before(history.record, history.due)
    return history
  end

  local function apply(texts_after, removed, histories, tokens)
    apply_swap(args.swap, texts_after, removed)
    -- An export tells by this that the accounts are not lost.
    set_field('moved_away', number('moved_away') + (removed == '' and -#tokens or #tokens))
    if removed == '' and calls_end > number('moved_calls_end') then set_field('moved_calls_end', calls_end) end
    write_histories(histories)
    if is_leased('syncer') then call_with('SADD', touched, tokens) end
  end

  return {is_current = is_current(args.swap), history_to_move = history_to_move, apply = apply, token_of = token_of}
end

local fleets = {}
for _, side in ipairs({'source', 'target'}) do
  fleets[side] = open_fleet(setmetatable(args[side], {__index = args}))
  if fleets[side].err then return fleets[side] end
  if not fleets[side].is_current then return false end
end

local histories, tokens = {}, {}
for i, key in ipairs(args.keys) do
  local found = fleets.source.history_to_move(key, args.force)
  if not found then return false end
  tokens[i] = fleets.source.token_of(key)
  local new_key = args.new_keys[tokens[i]]
  if new_key then histories[new_key] = found end
end
fleets.target.apply(1, '', histories, tokens)
fleets.source.apply(1 + #args.target.swap.new, table.concat(args.keys, '\1'), {}, tokens)
return 1
