-- Puts the fleet's quotas, or the fleet if it has none, on hold: no call starts for a while.
-- args: fleet, delay
-- Returns when the delay ends.
-- include: limits/quota

local previous, ends = hold_ends(), now + args.delay + clock.rounding
quotas.hold(ends)
if previous <= now then
  -- If nothing succeeded between two holds, either the provider still refuses everyone or it always refuses
  -- the first account in line. A fixed order would starve accounts in one of the two cases, so a coin decides
  -- whether the line goes first.
  local was_fruitless = fleet.succeeded_at == nil or number('succeeded_at') < previous
  set_field('line_yields_to', previous > 0 and was_fruitless and random_below(2) == 0 and ends or 0)
end
return ends
