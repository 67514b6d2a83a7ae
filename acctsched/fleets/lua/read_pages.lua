-- args: fleet, namespace, after (a key)
-- Returns {entries (of the page index), pages} for the next few pages that hold keys after it.
-- include: fleets/pages

local entries = redis.call('ZRANGEBYLEX', ns.page_index, after(args.after), '+', 'LIMIT', 0, 64)
local pages = {}
for i, member in ipairs(entries) do pages[i] = read_page(parse_index_entry(member)) end
return by_name({entries = entries, pages = pages})
