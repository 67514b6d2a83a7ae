-- args: fleet, space, keys, failing (to leave out those that are not)
-- Returns {now, accounts}.
-- include: fleets/accounts

local keys = {}
for _, key in ipairs(args.keys) do
  if not args.failing or redis.call('ZSCORE', space .. 'failing', key) then append(keys, key) end
end
return {now, read_accounts(keys)}
