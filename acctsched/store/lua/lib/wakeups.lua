-- Keeps enough wake-ups in the broker for the work that is due, and no more.
-- include: work
-- include: tickets

-- Returns {queue, timeout, first ticket, slots}.
local function plan_wakeups(may_probe)
  -- Each process that claims raises the bound, so work spreads until no process is free.
  local bound = 4 + redis.call('ZCARD', space .. 'leases')
  local wanted = {}
  for _, item in ipairs(due_work(bound)) do
    for _ = 1, math.min(bound - #wanted, math.max(1, math.ceil(item.accounts / batch_size()))) do
      append(wanted, item.slot)
    end
  end

  local slots = {}
  for i = under_way(fleet_hash) + 1, #wanted do append(slots, wanted[i]) end
  if may_probe and wanted[1] and not slots[1] and take_probe(fleet_hash) then slots[1] = wanted[1] end
  return {fleet.queue, number('timeout'), issue_tickets(fleet_hash, #slots), slots}
end
