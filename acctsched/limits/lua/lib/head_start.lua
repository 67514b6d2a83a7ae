-- When a provider serves again after refusing calls, the fleet that asks first may take all that it serves.
-- So the fleets that had to wait draw lots, weighted by their accounts, and the lowest draw gets a short head
-- start. The provider's field `lot:<fleet>` holds when the head start is due, its length and the draw.
-- include: limits/quota
-- exports: draw_lot, head_start, end_head_start

local SHORTEST_WAIT, LONGEST_HEAD_START = 250, 1000

-- Returns a fleet's lot, or nil if it has none or its head start is over.
local function read_lot(name)
  local due, length, drawn = string.match(provider.fields['lot:' .. name] or '', '^(%d+),(%d+),(.+)$')
  if not due or now >= due + length then return nil end
  -- Fleets are refused at slightly different times, so a lot counts from a little before it is due.
  return {due = tonumber(due), drawn = tonumber(drawn), counts = now >= due - length}
end

-- A head start is at most a tenth of the wait, so that frequent refusals cost other fleets little.
local function draw_lot(due)
  if not quotas[1] or due - now < SHORTEST_WAIT then return end
  local lot = read_lot(args.fleet)
  if lot and lot.due > now and lot.due <= due and lot.due >= hold_ends() then return end
  local drawn = -math.log((1 + random_below(1000)) / 1001) / math.max(1, number('accounts'))
  provider.set('lot:' .. args.fleet, string.format('%.0f,%.0f,%g', due, math.min(LONGEST_HEAD_START, (due - now) / 10), drawn))
end

-- Returns whether this fleet has the head start, and whether it must wait for another that has.
local function head_start()
  local own = read_lot(args.fleet)
  local drawn = own and own.counts and own.drawn or math.huge
  for field in pairs(provider.fields) do
    local lot = read_lot(string.match(field, '^lot:(.*)') or '')
    if lot and lot.counts and lot.drawn < drawn then return false, true end
  end
  return drawn < math.huge, false
end

-- A fleet that has nothing more to start gives up its head start, so that the others need not wait.
local function end_head_start()
  local lot = read_lot(args.fleet)
  if lot and lot.due <= now then provider.set('lot:' .. args.fleet, '') end
end
