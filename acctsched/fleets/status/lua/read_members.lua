-- args: fleet, namespace, keys
-- Returns {accounts}, or nil if none is a member.
-- include: fleets/survey
-- include: fleets/accounts

local accounts = read_accounts(args.keys)
return accounts[1] and answer({accounts = accounts})
