-- args: fleet, space, keys
-- Returns {now, accounts}.
-- include: accounts
return {now, read_accounts(args.keys)}
