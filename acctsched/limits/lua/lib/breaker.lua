-- The circuit breaker, which tells a provider that is down from accounts that are broken.
--
-- `evidence` counts first failures, less 24 for each success. When it reaches `threshold`, calls stop for a
-- check: a few probes, one at a time, of canaries (accounts that have just succeeded) and random accounts. If
-- a probe succeeds, the failures were the accounts' own and calls go on. Otherwise the breaker is open.
--
-- `allowance` is the number of calls that may start in each round of half a step: 0 for no limit (closed), 1
-- for a probe (checking or open), and doubling from 2 while it recovers. `unconfirmed` is 1 during a check.
-- include: fleets/records
-- include: fleets/fleet_events
-- exports: breaker

local breaker = {}
local THRESHOLD, THRESHOLD_IN_RECOVERY, SUCCESS_WEIGHT = 50, 8, 24
-- From this much evidence on, the step's failures of accounts that were failing already count too.
local LEAST_EVIDENCE = 5
local MOST_CANARIES, SAMPLE_SIZE, PROBES_IN_CHECK = 8, 12, 7

function breaker.is_open() return number('allowance') == 1 end

-- Release 0.1.0 stored `unconfirmed` for an open breaker, and never `allowance_after_check`.
function breaker.is_checking() return number('unconfirmed') == 1 and fleet.allowance_after_check ~= nil end

-- From "opened" to "closed" is one outage, however often a recovery fails in between.
local function note_opened(error)
  if fleet.breaker_opened_at then return end
  set_field('breaker_opened_at', now)
  set_field('breaker_news', 'opened')
  fleet_events.publish('breaker_opened', {{error = error, since = now}})
end

local function note_closed()
  if not fleet.breaker_opened_at then return end
  set_field('breaker_news', 'closed')
  fleet_events.publish('breaker_closed', {{since = number('breaker_opened_at')}})
  fleet_hash.delete('breaker_opened_at')
end

-- Returns the change that the caller is to log, if any.
function breaker.take_news()
  local news = fleet.breaker_news
  if news then fleet_hash.delete('breaker_news') end
  return news
end

local function start_round(allowance)
  local half = args.tick / 2
  set_field('round', number('round') + 1)
  set_field('allowance', allowance)
  set_field('allowance_left', allowance)
  set_field('round_ends', math.floor((math.floor(now / half) + 1) * half))
  for _, field in ipairs({'round_ok', 'round_calls'}) do set_field(field, 0) end
end

local function next_allowance(allowance)
  if allowance == 1 then return number('round_ok') > 0 and 2 or 1 end
  if number('round_calls') == 0 then return allowance end
  return (allowance >= 8 and number('allowance_left') > 0) and 0 or allowance * 2
end

-- Returns how many calls may still start in this round, or nil if the breaker is closed.
function breaker.allowance_left()
  local is_round_over = now >= number('round_ends') or now < number('round_ends') - args.tick
  if number('allowance') > 0 and is_round_over then
    start_round(next_allowance(number('allowance')))
  end
  if number('allowance') > 0 then return number('allowance_left') end
  -- A deploy that switches the breaker off closes it too.
  note_closed()
end

function breaker.take_allowance(batch, calls)
  if not breaker.allowance_left() then return end
  set_field('allowance_left', breaker.allowance_left() - calls)
  batch.allowed, batch.round = calls, number('round')
end

-- Gives back the calls that a batch was allowed and did not make, as when its sweep skipped accounts.
function breaker.return_allowance(batch, calls)
  if batch.probe or batch.round ~= number('round') then return end
  set_field('allowance_left', number('allowance_left') + math.max(0, batch.allowed - calls))
end

local function keep_canary(key, is_only_one)
  if is_only_one then redis.call('DEL', ns.canaries) else redis.call('LREM', ns.canaries, 1, key) end
  redis.call('LPUSH', ns.canaries, key)
  redis.call('LTRIM', ns.canaries, 0, MOST_CANARIES - 1)
end

-- Adds a report to the evidence, and begins a check if that reaches the threshold.
local function weigh_calls(report)
  local has_success = report.calls_ok > 0
  local evidence = math.max(0, number('evidence') + report.first_failures - SUCCESS_WEIGHT * report.calls_ok)
  local repeats = has_success and 0
    or report.repeat_failures + (number('repeats_step') == step and number('repeats') or 0)
  if evidence ~= number('evidence') then set_field('evidence', evidence) end
  if repeats > 0 or number('repeats') > 0 then
    set_field('repeats', repeats)
    set_field('repeats_step', step)
  end
  if has_success and evidence == 0 and number('threshold') > 0 then set_field('threshold', 0) end

  local counts_repeats = evidence >= LEAST_EVIDENCE or number('allowance') > 0
  local total = evidence + (counts_repeats and repeats or 0)
  if total < (number('threshold') > 0 and number('threshold') or THRESHOLD) then return end
  -- If the provider turns out to be up, the next check takes twice as many failures, to spare the canaries.
  set_field('threshold', 2 * total)
  set_field('allowance_after_check', number('allowance'))
  set_field('unconfirmed', 1)
  set_field('breaker_probes', 0)
  start_round(1)
end

-- During a check each failed probe starts a new round, so that the next probe follows at once.
local function note_check_probe(is_up, read_error)
  if not is_up and number('breaker_probes') < PROBES_IN_CHECK then return start_round(1) end
  set_field('unconfirmed', 0)
  if is_up then return start_round(number('allowance_after_check')) end
  set_field('evidence', 0)
  set_field('repeats', 0)
  set_field('threshold', THRESHOLD_IN_RECOVERY)
  note_opened(read_error())
end

-- `read_error` returns the error of one of the report's failures.
function breaker.note_calls(report, was_probe, read_error)
  if number('breaker') == 0 then return end
  -- A successful probe replaces all canaries, because the others last succeeded before the failures began.
  if report.canary then keep_canary(report.canary, was_probe) end
  -- A handler that fetches one page a call may need many calls to succeed, so RetryAfter counts.
  local answered = report.succeeded + report.put_off
  if number('allowance') > 0 then
    set_field('round_ok', number('round_ok') + answered)
    set_field('round_calls', number('round_calls') + answered + report.failed)
  end
  if not breaker.is_open() then return weigh_calls(report) end
  if was_probe and breaker.is_checking() and answered + report.failed > 0 then note_check_probe(answered > 0, read_error) end
end

-- Returns the account's record if it may be called now.
local function record_if_callable(key)
  local record = is_unleased(key) and redis.call('HEXISTS', ns.parked, key) == 0 and read_record(key)
  return record and not_before_of(record) <= now and record
end

local function next_canary()
  for _ = 1, redis.call('LLEN', ns.canaries) do
    local key = redis.call('LPOP', ns.canaries)
    if read_record(key) then redis.call('RPUSH', ns.canaries, key) end
    if record_if_callable(key) then return key end
  end
end

-- Picks at random among the slots that are due, as broken accounts often have neighbouring ids.
local function random_due_account(open_slot)
  local due = redis.call('ZCOUNT', ns.turns, '-inf', step)
  local rank = random_below(due + 1)
  local slot = rank < due and tonumber(redis.call('ZRANGE', ns.turns, rank, rank)[1]) or open_slot
  if not slot then return nil end
  local from, to = '[' .. slot_prefix(slot), '(' .. slot_prefix(slot + 1)
  local pages = redis.call('ZLEXCOUNT', ns.page_index, from, to)
  if pages == 0 then return nil end
  local entry = parse_index_entry(
    redis.call('ZRANGEBYLEX', ns.page_index, from, to, 'LIMIT', random_below(pages), 1)[1])
  return (walk_page(entry, slot_prefix(slot), 1 + random_below(entry.size)))
end

-- The slot of an account that has called next_in, or is backing off, may be due while the account is not.
local function is_out_of_sweeps(key) return next_in.has(key) or backoff_ends(key) end

-- Returns a due account, and whether it makes a good probe: not failing and, if required, once successful.
local function sample_account(open_slot, must_have_succeeded)
  local fallback
  for _ = 1, SAMPLE_SIZE do
    local key = random_due_account(open_slot)
    local record = key and not is_out_of_sweeps(key) and record_if_callable(key)
    if record then
      local fits = not (must_have_succeeded and last_success_of(record) == NEVER_SUCCEEDED)
      if fits and not redis.call('ZSCORE', ns.failing, key) then return key, true end
      fallback = key
    end
  end
  return fallback, false
end

-- Probes 1, 2, 4, 8... are of canaries. Of the rest, every other one passes over new accounts,
-- so that a large import of bad ids cannot hide a provider's return.
function breaker.pick_probe(open_slot)
  local count = number('breaker_probes') + 1
  set_field('breaker_probes', count)
  local is_odd = count % 2 == 1
  local canary = math.frexp(count) == 0.5 and next_canary()
  if canary then return canary end
  local key, fits = sample_account(open_slot, is_odd)
  return is_odd and not fits and next_canary() or key
end
