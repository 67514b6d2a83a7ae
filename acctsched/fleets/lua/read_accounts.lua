-- args: fleet, namespace, keys, failing (to leave out those that are not)
-- Returns {now, accounts}.
-- include: fleets/accounts

local keys = {}
for _, key in ipairs(args.keys) do
  if not args.failing or redis.call('ZSCORE', ns.failing, key) then append(keys, key) end
end
return by_name({now = now, accounts = read_accounts(keys)})
