-- Finds when fleets/tick next has more to do for a fleet than to take a reading. Work that is due counts even
-- if a hold, breaker or quota keeps it waiting, because each tick then moves those on.
-- args: fleet
-- Returns that step, or nil if nothing is to come. An early step is harmless.
-- include: fleets/layout
-- include: limits/quota
-- include: fleets/fleet_events

-- A copy may wait for the clock, so it counts from when it is wanted.
local wants_copy = wants_other_layout()
local wants_quota = false
for _, bucket in ipairs(quotas) do wants_quota = wants_quota or bucket.shares.number('waits:' .. args.fleet) > 0 end
if wants_quota or wants_copy or fleet.copy or is_leased('copier')
  or redis.call('EXISTS', ns.leases, ns.reschedules, ns.departed) > 0 then return step end

local due = math.huge
local function note(time, unit) due = math.min(due, math.floor(time / unit)) end
local function note_first(unit, ...)
  for _, set in ipairs({...}) do
    local score = redis.call('ZRANGE', set, 0, 0, 'WITHSCORES')[2]
    if score then note(score, unit) end
  end
end

note_first(1, ns.reviews)
for _, listener in ipairs(fleet_events.listeners_of('account_failing')) do
  local since = listener.after
    and redis.call('ZRANGEBYSCORE', ns.failing_since, now - listener.after - args.tick, '+inf', 'WITHSCORES', 'LIMIT', 0, 1)[2]
  if since then note(since + listener.after, args.tick) end
end
if is_paused() then
  if fleet.paused_until then note(number('paused_until'), args.tick) end
elseif fleet.pass_from or redis.call('EXISTS', ns.pending_ranges, ns.sweeps, ns.rerun, ns.newcomers, ns.first_runs) > 0 then
  return step
else
  note_first(1, ns.turns, ns.next_in_turns, ns.coming_turns)
  note_first(args.tick, ns.retry, ns.requested, ns.slow, ns.waitlist_checks)
  if limiter.last_change() ~= number('seen_change') and redis.call('EXISTS', ns.waitlist_checks) == 1 then return step end
  if provider.number('sweep_delay_ends') > now then note(provider.number('sweep_delay_ends'), args.tick) end
end
return due < math.huge and due
