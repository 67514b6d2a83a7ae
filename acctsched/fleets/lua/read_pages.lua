-- args: fleet, namespace, after (a key)
-- Returns {entries (of the page index), pages} for the next few pages that hold keys after it.
-- include: fleets/pages

-- A fleet with a long period has many small pages, so a reply is bounded by its bytes as well as its pages.
local AT_ONCE, ENOUGH_PAGES, ENOUGH_BYTES = 64, 512, 100000

local entries, pages, bytes, from = {}, {}, 0, after(args.after)
repeat
  local members, page_ids = redis.call('ZRANGEBYLEX', ns.page_index, from, '+', 'LIMIT', 0, AT_ONCE), {}
  for i, member in ipairs(members) do page_ids[i] = parse_index_entry(member).page_id end
  for i, page in ipairs(get_many(ns.pages, page_ids)) do
    append(entries, members[i])
    append(pages, page or '')
    bytes = bytes + #pages[#pages]
  end
  from = '(' .. (members[#members] or '')
until #members < AT_ONCE or #pages >= ENOUGH_PAGES or bytes >= ENOUGH_BYTES
return by_name({entries = entries, pages = pages})
