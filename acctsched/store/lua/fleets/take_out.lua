-- Holds accounts that are about to move to another fleet, so that no call starts here meanwhile.
-- args: fleet, space, holder, keys, force (also take those that a batch holds)
-- Returns {now, accounts}: 0 for one that is not a member, 1 for one that a batch holds, else
--   {its history, 1 if a batch holds it}.
-- include: batches
-- include: transfer

if is_leased('copier') then return redis.error_reply('ACCTSCHED copying') end
local accounts, held = {}, {}
for i, key in ipairs(args.keys) do
  -- One whose call cannot be stopped stays, as the other fleet could not know when that ends.
  local record = redis.call('SISMEMBER', space .. 'stuck', key) == 0 and read_record(key)
  local free = is_free(key)
  if record and free then
    hold_account(key, args.holder)
    append(held, key)
  end
  accounts[i] = not record and 0 or (free or args.force) and {read_history(key, record), free and 0 or 1} or 1
end
write_batch(args.holder, {keys = {}, stuck = held, deaths = 0})
return {now, accounts}
