-- Keeps enough wake-ups in the broker for the work that is due, and no more.
-- Wake-ups are numbered. When one arrives, all before it count as delivered or lost.
-- include: work

local function note_arrival(ticket)
  if ticket > number('arrived') then
    set_field('arrived', math.min(ticket, number('sent')))
    set_field('probes', 0)
  end
end

-- Returns {queue, timeout, first ticket, slots}. With `probe`, sends one even though enough are
-- under way, in case the broker lost them; ever more rarely while none arrives.
local function plan_wakeups(probe)
  -- Each process that claims raises the bound, so work spreads until no process is free.
  local bound = 4 + redis.call('ZCARD', space .. 'leases')
  local wanted = {}
  for _, item in ipairs(due_work(bound)) do
    for _ = 1, math.min(bound - #wanted, math.max(1, math.ceil(item.accounts / batch_size()))) do
      append(wanted, item.slot)
    end
  end

  local sent, slots = number('sent'), {}
  for i = sent - number('arrived') + 1, #wanted do append(slots, wanted[i]) end
  local quiet_steps = math.abs(step - number('sent_step'))
  if probe and wanted[1] and not slots[1] and quiet_steps > math.floor(number('probes') / 8) then
    slots[1] = wanted[1]
    set_field('probes', number('probes') + 1)
  end
  if slots[1] then
    set_field('sent', sent + #slots)
    set_field('sent_step', step)
  end
  return {fleet.queue, number('timeout'), sent + 1, slots}
end
