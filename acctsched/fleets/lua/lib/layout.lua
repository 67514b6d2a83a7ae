-- Tells whether the code declares another layout than the stored one, so that the fleet must be copied.
-- include: fleets/schedules
-- exports: wants_other_layout, needs_copy

local function wants_other_layout()
  return fleet.wanted_slots ~= fleet.slots or fleet.wanted_placement ~= fleet.placement
    or (fleet.wanted_cron or '') ~= (fleet.cron or '')
end

-- A copy would lose track of a stuck call, so the old layout stays in use until that call ends. It would
-- also lose track of who has had a cron's turn, so it waits for the end of that.
local function needs_copy()
  return fleet.wanted_ids == fleet.ids and wants_other_layout() and redis.call('EXISTS', ns.stuck) == 0
    and not schedules.is_in_spread(math.max(slot_count, (fleet.wanted_cron or '') ~= '' and number('wanted_slots') or 0))
end
