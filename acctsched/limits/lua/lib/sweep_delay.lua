-- A step's sweep may use up all that a throttling provider serves, just before the accounts that it refused
-- earlier are due again. Those accounts would starve. So once one has waited a whole period, new sweeps wait
-- for it, up to half a step. If it is refused even then, the fault is its own, and sweeps wait ever more
-- rarely.
-- include: limits/quota
-- exports: sweep_delay

local sweep_delay = {}
local MOST_STEPS_BETWEEN = 16

local function step_of(instant) return math.floor(instant / args.tick) end

-- Returns until when new sweeps must wait, or nil if they may open now.
function sweep_delay.ends()
  local ends = provider.number('sweep_delay_ends')
  return ends > now and step_of(ends) == step and ends or nil
end

-- Plans a delay for an account of `slot` that is put off until `due` and has been waiting `since` that turn.
function sweep_delay.begin(due, since, slot)
  local ends, steps_too_soon = provider.number('sweep_delay_ends'), provider.number('next_sweep_delay') - step_of(due)
  if due - since < schedules.of(slot).period * args.tick or due % args.tick > args.tick / 2 or step_of(due) <= step
    or (steps_too_soon > 0 and steps_too_soon <= MOST_STEPS_BETWEEN) then return end
  if ends <= now or step_of(due) < step_of(ends) or (step_of(due) == step_of(ends) and due > ends) then
    provider.set('sweep_delay_ends', due)
  end
end

-- Learns from a batch of accounts in line. A refusal ends this step's delay and sets the gap until the next.
function sweep_delay.judge(has_success, is_refused)
  if has_success then provider.set('line_served_in', step) end
  if not is_refused or step_of(provider.number('sweep_delay_ends')) ~= step then return end
  local has_helped = provider.number('line_served_in') == step
  local steps = has_helped and 1 or math.min(MOST_STEPS_BETWEEN, 2 * math.max(1, provider.number('sweep_delay_gap')))
  provider.set('sweep_delay_gap', steps)
  provider.set('next_sweep_delay', step + steps)
  provider.set('sweep_delay_ends', 0)
end
