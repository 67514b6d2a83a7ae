-- Finds the fleets that may have an account, with a few commands each. Opening every fleet would take too long.
-- args: ids (by id type, each as {token, crc, digits}), share and shares (which part of the fleets to look at)
-- Returns rows of {fleet, namespace, home keys}.
-- include: storage/store
-- schema: FLEET_FIELDS
-- schema: NAMESPACE_KEYS

local FIELDS = names_of(FLEET_FIELDS, '')

local function is_in_share(name)
  local bytes, sum = {string.byte(name, 1, -1)}, 0
  for i = 1, #bytes do sum = sum + bytes[i] end
  return sum % args.shares == args.share
end

-- This is `place` of fleets/slots.py. An id may have more digits than a Lua number holds.
local function home_slot(id, slots, placement)
  if placement ~= 'modulo' or not id.digits then return id.crc % slots end
  local rest = 0
  for digit in string.gmatch(id.digits, '%d') do rest = (rest * 10 + digit) % slots end
  return string.sub(id.digits, 1, 1) == '-' and (slots - rest) % slots or rest
end

local function is_in_a_page(namespace, key, token)
  local member = redis.call('ZRANGEBYLEX', namespace .. NAMESPACE_KEYS.page_index, '[' .. key, '+', 'LIMIT', 0, 1)[1]
  local page = member and redis.call('HGET', namespace .. NAMESPACE_KEYS.pages, string.match(member, '\1(%d+)'))
  local _, last = string.find(page or '', '\1' .. token, 1, true)
  return last and string.find(page, '^[\2-\4]', last + 1)
end

local found = {}
for _, name in ipairs(redis.call('SMEMBERS', root.fleets)) do
  if is_in_share(name) then
    local space, id_type, slots, placement, scheduled = unpack(redis.call('HMGET', root.fleet .. name,
      FIELDS.space, FIELDS.ids, FIELDS.slots, FIELDS.placement, FIELDS.scheduled))
    local keys = {}
    for _, id in ipairs(space and args.ids[id_type] or {}) do
      local key = string.format('%07x', home_slot(id, tonumber(slots), placement)) .. id.token
      -- An account with a schedule of its own is not at its home key.
      if tonumber(scheduled or 0) > 0 or is_in_a_page(prefix .. space .. ':', key, id.token) then append(keys, key) end
    end
    if keys[1] then append(found, {name, space, keys}) end
  end
end
return found
