-- With paced=True, the turns of the present step are claimed a few at a time, so that their calls are spread over
-- it. `paced_left` accounts are still to go in the step `paced_step`, and the next is due at `paced_next`.
-- include: fleets/schedules
-- exports: pacing

-- One claim takes the calls of this many milliseconds. The last call is due a margin before its step ends.
local SLICE, MARGIN = math.min(200, args.tick / 10), math.min(750, args.tick / 4)
local MOST_SLOTS = 5000

local pacing = {}

local function accounts_of_this_step()
  local slots = schedules.is_plain(0) and {step % slot_count} or {}
  for _, slot in ipairs(redis.call('ZRANGEBYSCORE', ns.coming_turns, step, step, 'LIMIT', 0, MOST_SLOTS)) do append(slots, slot) end
  local count = redis.call('ZCOUNT', ns.next_in_turns, step, step)
  for _, size in ipairs(get_many(ns.sizes, slots)) do count = count + (size or 0) end
  return count
end

-- Returns whether this item of due work is paced. Work that is overdue or out of turn is not.
function pacing.covers(item)
  local is_turn = not item.due_set or item.due_set == NAMESPACE_KEYS.next_in_turns
  return fleet.paced == '1' and is_turn and math.floor(item.since / args.tick) == step
end

-- Returns when the next paced call is due, or nil if one is due now.
function pacing.waits_until()
  local at = number('paced_step') == step and math.floor(number('paced_next')) or 0
  return at > now and at or nil
end

-- The spacing is worked out anew for each claim, so a late start spreads the rest over the time that is left.
local function spacing_from(start)
  local left, step_ends = number('paced_left'), (step + 1) * args.tick
  if left < 1 then return 0 end
  return math.max(0, math.min((step_ends - start) / left, (step_ends - MARGIN - start) / math.max(1, left - 1)))
end

local function start() return math.max(number('paced_next'), now - SLICE / 2) end

-- Returns how many accounts a paced claim may take now.
function pacing.share()
  if number('paced_step') ~= step then
    set_field('paced_step', step)
    set_field('paced_left', accounts_of_this_step())
    set_field('paced_next', now)
  end
  local spacing = spacing_from(start())
  return spacing > 0 and math.ceil((now + SLICE - start()) / spacing) or math.huge
end

function pacing.note_claimed(count)
  local from = start()
  set_field('paced_next', math.min(from + count * spacing_from(from), (step + 1) * args.tick - MARGIN))
  set_field('paced_left', number('paced_left') - count)
end

function pacing.note_handed_back(claimed_at, count)
  if math.floor(claimed_at / args.tick) == number('paced_step') then set_field('paced_left', number('paced_left') + count) end
end
