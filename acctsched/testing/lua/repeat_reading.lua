-- Copies a fleet's latest reading to later instants, up to now. Nothing may have run since that reading, so
-- only the lag and the stale count can differ. Neither falls, so if they are the same now they were throughout.
-- args: fleet, instants
-- Returns 1, or nil if the reading no longer holds.
-- include: fleets/ages
-- include: fleets/readings

local last, counts = string.match(redis.call('LINDEX', root.recent .. args.fleet, -1), '^(%d+)(,.*)$')
local lag_then, stale_then = string.match(counts, '^,%d+,%d+,(%d+),%d+,(%d+),')
if tonumber(lag_then) ~= lag() or tonumber(stale_then) ~= count_stale(select(2, slot_ages())) then return false end

local recent, day = {}, {}
for _, at in ipairs(args.instants) do
  append(recent, at .. counts)
  if math.floor(last / DAY_SPACING) ~= math.floor(at / DAY_SPACING) then append(day, at .. counts) end
  last = at
end
-- Later ticks trim both lists.
call_in_chunks('RPUSH', root.recent .. args.fleet, recent)
call_in_chunks('RPUSH', root.day .. args.fleet, day)
set_field('read_at', now)
return 1
