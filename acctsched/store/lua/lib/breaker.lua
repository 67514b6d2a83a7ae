-- The circuit breaker. While it is closed, `recent` holds the outcomes of the last calls to healthy
-- accounts. Otherwise each half step has an `allowance` of calls: 1 (a probe) while they fail,
-- doubling while they succeed, until it is more than is needed.
-- include: records

local WINDOW, MOST_SUCCESSES = 50, 2

local function start_round(allowance)
  local half = args.tick / 2
  set_field('allowance', allowance)
  set_field('allowance_left', allowance)
  set_field('round_ends', math.floor((math.floor(now / half) + 1) * half))
  for _, field in ipairs({'round_ok', 'round_failed', 'round_calls'}) do set_field(field, 0) end
end

local function next_allowance(allowance)
  if number('round_failed') > number('round_ok') then
    -- Perhaps only these accounts are broken. If the next probe succeeds, the return goes on.
    set_field('allowance_before', allowance)
    return 1
  end
  if allowance == 1 then
    return number('round_ok') > 0 and 2 * math.max(1, number('allowance_before')) or 1
  end
  if number('round_calls') == 0 then return allowance end
  return (allowance >= 8 and number('allowance_left') > 0) and 0 or allowance * 2
end

-- The calls that may still start in this round, or nil if the breaker is closed.
local function allowance_left()
  if number('allowance') == 0 then return nil end
  if now >= number('round_ends') or now < number('round_ends') - args.tick then
    start_round(next_allowance(number('allowance')))
  end
  return number('allowance') > 0 and number('allowance_left') or nil
end

local function note_calls(report, was_probe)
  if number('breaker') == 0 then return end
  local ok, failed = report.healthy_ok, report.healthy_failed
  if number('allowance') > 0 then
    set_field('round_ok', number('round_ok') + report.succeeded)
    set_field('round_failed', number('round_failed') + failed)
    set_field('round_calls', number('round_calls') + report.succeeded + report.failed)
    -- The first probe comes at once, and tells an outage from a run of broken neighbours.
    if was_probe and number('unconfirmed') == 1 and report.succeeded + report.failed > 0 then
      set_field('unconfirmed', 0)
      if report.succeeded > 0 then set_field('allowance', 0) end
    end
    return
  end
  local scale = math.min(1, WINDOW / math.max(1, ok + failed))
  local recent = string.sub((fleet.recent or '') .. string.rep('x', math.floor(failed * scale + 0.5))
    .. string.rep('o', math.ceil(ok * scale)), -WINDOW)
  if #recent == WINDOW and select(2, string.gsub(recent, 'o', '')) <= MOST_SUCCESSES then
    recent = ''
    start_round(1)
    set_field('allowance_before', 1)
    set_field('unconfirmed', 1)
  end
  if recent ~= fleet.recent then set_field('recent', recent) end
end

-- A random account that is due, healthy if one is found. The next in line would not do: broken
-- accounts often have neighbouring ids.
local function pick_probe(fallback_slot)
  local seed, choice = args.seed, nil
  local function below(count)
    seed = seed * 48271 % 2147483647
    return seed % count
  end
  local due = redis.call('ZCOUNT', space .. 'turns', '-inf', step)
  for _ = 1, 12 do
    local rank = below(due + 1)
    local slot = rank < due and tonumber(redis.call('ZRANGE', space .. 'turns', rank, rank)[1]) or fallback_slot
    local from, to = '[' .. slot_prefix(slot), '(' .. slot_prefix(slot + 1)
    local pages = redis.call('ZLEXCOUNT', space .. 'fences', from, to)
    if pages > 0 then
      local fence = parse_fence(redis.call('ZRANGEBYLEX', space .. 'fences', from, to, 'LIMIT', below(pages), 1)[1])
      local key = walk_page(fence, slot_prefix(slot), 1 + below(fence.size))
      if is_free(key) and redis.call('HEXISTS', space .. 'parked', key) == 0
        and tonumber(redis.call('ZSCORE', space .. 'retry', key) or 0) <= now then
        choice = key
        if redis.call('HEXISTS', space .. 'records', key) == 0 then break end
      end
    end
  end
  return choice
end
