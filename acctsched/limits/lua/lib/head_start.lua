-- When a provider serves again after refusing calls, the fleet that asks first may take all that it
-- serves. So the fleets that had to wait draw lots, weighted by their accounts, for a head start.
-- A fleet's `lot:<fleet>` in the quota has when it is due, for how long, and what it drew; the lowest wins.
-- include: limits/quota

local SHORTEST_WAIT, LONGEST_HEAD_START = 250, 1000

-- Returns nothing once the lot's head start would be over.
local function read_lot(name)
  local due, length, drawn = string.match(quota.fields['lot:' .. name] or '', '^(%d+),(%d+),(.+)$')
  if not due or now >= due + length then return nil end
  -- Fleets are refused at slightly different times, so a lot counts from a little before it is due.
  return {due = tonumber(due), drawn = tonumber(drawn), counts = now >= due - length}
end

-- A head start is at most a tenth of the wait, so that frequent refusals cost other fleets little.
local function draw_lot(due)
  if not quota or due - now < SHORTEST_WAIT then return end
  local lot = read_lot(args.fleet)
  if lot and lot.due > now and lot.due <= due and lot.due >= provider.number('hold_until') then return end
  local drawn = -math.log((1 + random_below(1000)) / 1001) / math.max(1, number('accounts'))
  quota.set('lot:' .. args.fleet, string.format('%.0f,%.0f,%g', due, math.min(LONGEST_HEAD_START, (due - now) / 10), drawn))
end

-- Returns whether this fleet has the head start, and whether it must wait for another that has.
local function head_start()
  local own = read_lot(args.fleet)
  local drawn = own and own.counts and own.drawn or math.huge
  for field in pairs(quota.fields) do
    local lot = read_lot(string.match(field, '^lot:(.*)') or '')
    if lot and lot.counts and lot.drawn < drawn then return false, true end
  end
  return drawn < math.huge, false
end

-- A fleet with nothing more to start keeps no other waiting.
local function end_head_start()
  local lot = read_lot(args.fleet)
  if lot and lot.due <= now then quota.set('lot:' .. args.fleet, '') end
end
