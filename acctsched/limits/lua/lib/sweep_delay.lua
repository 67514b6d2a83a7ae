-- Each step's sweep may use up what a provider serves just before the accounts that it refused are due.
-- Only letting those go first tells that from accounts that are always refused. So once one has waited
-- for a period, sweeps wait for it, up to half a step, and ever more rarely while that does not help.
-- include: limits/quota

local MOST_STEPS_BETWEEN = 16

local function step_of(instant) return math.floor(instant / args.tick) end

-- Returns nil if sweeps may open now.
local function sweeps_wait_until()
  local ends = provider.number('sweep_delay_ends')
  return ends > now and step_of(ends) == step and ends or nil
end

-- Takes an account that has been put off until `due`, and has waited `since` its turn.
local function delay_sweeps_for(due, since)
  local ends, steps_too_soon = provider.number('sweep_delay_ends'), provider.number('next_sweep_delay') - step_of(due)
  if due - since < slot_count * args.tick or due % args.tick > args.tick / 2 or step_of(due) <= step
    or (steps_too_soon > 0 and steps_too_soon <= MOST_STEPS_BETWEEN) then return end
  if ends <= now or step_of(due) < step_of(ends) or (step_of(due) == step_of(ends) and due > ends) then
    provider.set('sweep_delay_ends', due)
  end
end

-- Takes the outcome of a batch from the line. A refusal ends the step's delay.
local function judge_sweep_delay(has_success, is_refused)
  if has_success then provider.set('line_served_in', step) end
  if not is_refused or step_of(provider.number('sweep_delay_ends')) ~= step then return end
  local has_helped = provider.number('line_served_in') == step
  local steps = has_helped and 1 or math.min(MOST_STEPS_BETWEEN, 2 * math.max(1, provider.number('sweep_delay_gap')))
  provider.set('sweep_delay_gap', steps)
  provider.set('next_sweep_delay', step + steps)
  provider.set('sweep_delay_ends', 0)
end
