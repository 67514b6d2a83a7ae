-- args: fleet, space, after (a key)
-- Returns {fences, pages} for the next few pages that hold keys after it.
-- include: fleets/pages

local fences = redis.call('ZRANGEBYLEX', space .. 'fences', after(args.after), '+', 'LIMIT', 0, 64)
local pages = {}
for i, member in ipairs(fences) do pages[i] = read_page(parse_fence(member)) end
return {fences, pages}
