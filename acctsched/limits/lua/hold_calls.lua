-- Starts no call of the fleet's quota, or else of the fleet, for a while.
-- args: fleet, delay
-- Returns when the delay ends.
-- include: limits/quota

local previous, ends = provider.number('hold_until'), now + args.delay + (args.now and 0 or 1)
provider.set('hold_until', math.max(previous, ends))
if previous <= now then
  -- With no success between two holds, either the provider still refuses everyone, or it always refuses
  -- the first in line. Neither order can starve an account if chance picks between them.
  local was_fruitless = fleet.succeeded_at == nil or number('succeeded_at') < previous
  set_field('line_yields_to', previous > 0 and was_fruitless and random_below(2) == 0 and ends or 0)
end
return ends
