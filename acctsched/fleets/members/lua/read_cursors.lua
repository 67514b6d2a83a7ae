-- args: fleet, space, keys
-- Returns {their cursors, when their unfinished refreshes began}.
-- include: fleets/records

local tokens = {}
for i, key in ipairs(args.keys) do tokens[i] = token_of(key) end
return {get_many(cursors, tokens), get_many(space .. 'unfinished', args.keys)}
