-- Decides which due work may start: a pause, copy, hold, breaker or quota can each keep it waiting.
-- include: fleets/due_work
-- include: fleets/layout
-- include: limits/breaker
-- include: limits/head_start
-- exports: COPY, stall, startable_work

local COPY = -2

-- A fleet is stalled after two timeouts in a row that each blocked a process. It then gets only one process.
local stall = {}

function stall.is_on() return number('stalls') >= 2 end

-- Returns when a call that starts now must have ended or be stuck. No second process starts one before then.
function stall.longest_until() return now + number('timeout') + 3000 end

local function next_retry()
  local first = redis.call('ZRANGEBYSCORE', ns.retry, '(' .. now, now + args.tick, 'WITHSCORES', 'LIMIT', 0, 1)
  -- The time is rounded up, so that accounts put off at about the same time share one alarm.
  return first[2] and math.ceil(first[2] / 100) * 100
end

-- Returns like `startable_work`. A fleet that is ahead of its share of a quota may start only requests.
local function within_quota(work)
  local blocked_until = quotas.blocked_until()
  if blocked_until > now then return {}, blocked_until end
  local is_first, is_behind = head_start()
  if is_first or not (is_behind or quotas.is_ahead_of_others()) then return work end
  return work[1].due_set == REQUESTED and {work[1]} or {}, now + 300
end

-- Returns the work that may start, and when to look again if that is before the next tick.
local function startable_work(limit)
  if is_leased('copier') then return {} end
  if needs_copy() then return redis.call('EXISTS', ns.leases) == 0 and {{slot = COPY, accounts = 0}} or {} end
  local work, again = {}, fleet.paused_until and number('paused_until')
  if not is_paused() then
    work = due_work(limit)
    local never = math.huge
    again = math.min(next_retry() or never, sweep_delay.ends() or never, pacing.waits_until() or never,
      not work.has_releases and releases.next_check() or never)
  end
  -- A fleet that waits out a provider's hold keeps its claim to a share of what comes after it.
  local waits_out_hold = work[1] and is_on_hold()
  if work[1] then
    local blocked_until = math.max(hold_ends(),
      (breaker.allowance_left() or 1) <= 0 and number('round_ends') or 0,
      stall.is_on() and math.min(number('stalled_until'), stall.longest_until()) or 0)
    if blocked_until > now then work, again = {}, blocked_until end
  end
  if not quotas[1] then return work, again end
  quotas.note_demand(work[1] or waits_out_hold)
  if waits_out_hold then draw_lot(hold_ends()) end
  if not work[1] then
    end_head_start()
    return work, again
  end
  return within_quota(work)
end
