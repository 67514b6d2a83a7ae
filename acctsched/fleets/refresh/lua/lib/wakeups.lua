-- Keeps enough wake-ups in the broker for the work that may start, and no more.
-- include: fleets/admission
-- include: storage/in_transit

-- Returns {queue, timeout, first ticket, slots, alarm}.
local function plan_wakeups(may_probe)
  -- Each process that claims sends more, so work spreads until no process is free.
  local bound = 4 + redis.call('ZCARD', space .. 'held')
  if is_stalled() or breaker_is_open() or (quota and spacing() > 250) then bound = 1 end
  local work, again = startable_work(bound)
  local wanted = {}
  for _, item in ipairs(work) do
    for _ = 1, math.min(bound - #wanted, math.max(1, math.ceil(item.accounts / batch_size()))) do
      append(wanted, item.slot)
    end
  end

  local slots = {}
  for i = under_way(fleet_hash) + 1, #wanted do append(slots, wanted[i]) end
  if may_probe and wanted[1] and not slots[1] and take_probe(fleet_hash) then slots[1] = wanted[1] end
  return {fleet.queue, wanted[1] == COPY and 86400000 or number('timeout'),
    issue_tickets(fleet_hash, #slots), slots, again and again > now and alarm_for(again) or false}
end
