-- args: fleet, namespace, keys
-- Returns {cursors, began (when each unfinished refresh did)}, in the order of the keys.
-- include: fleets/directory

local tokens, keys = {}, {}
for i, key in ipairs(args.keys) do tokens[i], keys[i] = token_of(key), locate(key) end
return by_name({cursors = get_many(cursors, tokens), began = get_many(ns.unfinished, keys)})
