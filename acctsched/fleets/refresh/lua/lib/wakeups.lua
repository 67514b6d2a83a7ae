-- Keeps enough wake-ups in the broker for the work that may start, and no more.
-- include: fleets/admission
-- include: fleets/passes
-- include: storage/in_transit
-- exports: plan_wakeups

local COPY_TIMEOUT = 86400000

-- Returns the wake-ups for the caller to send, as {queue, timeout, first_ticket, slots, alarm, has_work,
--   has_reruns, breaker_news}. With `may_send_extra`, one may go even if enough are in transit, in case those were lost.
--   `look_again_at` is another instant that may need an alarm.
local function plan_wakeups(may_send_extra, look_again_at)
  -- Each claim plans more wake-ups, so the work spreads until no process is free.
  local bound = 4 + redis.call('ZCARD', ns.leased_ranges)
  if stall.is_on() or breaker.is_open() or quotas.spacing > 250 then bound = 1 end
  local work, again = startable_work(bound)
  passes.finish_if_done()
  local alarm_at = math.min(again and again > now and again or math.huge, events.due_at() or math.huge,
    look_again_at or math.huge)
  local wanted = {}
  for _, item in ipairs(work) do
    local batches = pacing.covers(item) and 1 or math.max(1, math.ceil(item.accounts / batch_size()))
    for _ = 1, math.min(bound - #wanted, batches) do append(wanted, item.slot) end
  end

  local slots = {}
  for i = in_transit(fleet_hash) + 1, #wanted do append(slots, wanted[i]) end
  if may_send_extra and wanted[1] and not slots[1] and allow_extra_message(fleet_hash) then slots[1] = wanted[1] end
  return by_name({queue = fleet.queue, timeout = wanted[1] == COPY and COPY_TIMEOUT or number('timeout'),
    first_ticket = issue_tickets(fleet_hash, #slots), slots = slots, alarm = alarm_at < math.huge and alarm_for(alarm_at),
    has_work = work[1] and true, has_reruns = work[1] and work[1].due_set == RERUN or nil,
    breaker_news = breaker.take_news()})
end
