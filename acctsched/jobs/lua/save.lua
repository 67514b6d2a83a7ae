-- Stores jobs. One that is stored unchanged keeps its times, and so does one whose timing is.
-- args: nonce, planned_at (when the first turns of cron jobs were reckoned from), declared,
--   only ("missing": leave stored jobs as they are; "declared": leave all but the stored jobs
--   that still come from code)
-- ARGV[2..]: for each job, name, first turn, timing, policy and arguments, joined by separators.
--   A first turn is an instant, "+N" or "sN" for N ms from now or from this step's start, "cN" for
--   a cron's instant, or "" for none.
-- Returns {now, 1, alarm to send}, or {now} with nothing stored if a cron's turn is out of date.
-- include: jobs/runs

local given = {}
for i = 2, #ARGV do
  local name, kind, first, timing, policy, arguments =
    string.match(ARGV[i], '^([^\1]*)\1([+sc]?)([^\1]*)\1([^\1]*)\1([^\1]*)\1(.*)$')
  first = tonumber(first)
  if kind == 'c' and (first <= now or args.planned_at > now) then return {now} end
  -- `now` is rounded down, and a delay must not be cut short.
  if kind == '+' then first = now + first + ((args.now or first == 0) and 0 or 1) end
  if kind == 's' then first = step * args.tick + first end
  local ends = tonumber(string.match(timing, '"until":(%-?%d+)') or '')
  if first and ends and first > ends then first = nil end
  append(given, {name = name, first = first, timing = timing, policy = policy, arguments = arguments})
end

stamp_store()
local counter = redis.call('HINCRBY', meta, 'job_counter', #given) - #given
-- The id tells an export whether an older backup's jobs were in this same table.
if counter == 0 then redis.call('HSET', meta, 'job_table', args.nonce) end
local earliest = math.huge

local function reset(job)
  local state = read_state(job.name)
  write_state(job.name, {paused = state.paused})
  for _, set in ipairs({'ended', 'failing', 'planned'}) do redis.call('ZREM', jobs .. set, job.name) end
end

local function save(job, old)
  counter = counter + 1
  local waits = old and redis.call('ZSCORE', jobs .. 'due', old.member)
  job.sequence, job.version = waits and old.sequence or string.format('%010x', counter), tostring(counter)
  redis.call('HSET', jobs .. 'table', job.name,
    table.concat({job.sequence, job.version, job.timing, job.policy, job.arguments}, '\1'))
  if old then redis.call('ZREM', jobs .. 'halted', job.name) end
  local dropped = old and drop_waiting_runs(job.name)
  if waits and old.timing == job.timing then
    -- Their messages carry the old arguments, but their turns still stand.
    for _, run in ipairs(dropped) do open_run(job, run) end
    return
  end
  if old then reset(job) end
  if job.first then
    redis.call('ZADD', jobs .. 'due', to_score(job.first), job.sequence .. job.name)
    if job.first <= now or job.first % args.tick ~= 0 then earliest = math.min(earliest, job.first) end
  else
    redis.call('ZREM', jobs .. 'due', job.sequence .. job.name)
    redis.call('ZADD', jobs .. 'ended', NEVER, job.name)
    start_expiry(job.name, {})
  end
end

local function is_wanted(job, old)
  if args.only == 'declared' then return old and redis.call('ZSCORE', jobs .. 'declared', job.name) end
  return not (old and args.only == 'missing')
end

for _, job in ipairs(given) do
  local old = read_job(job.name)
  if is_wanted(job, old) then
    if args.declared then
      redis.call('ZADD', jobs .. 'declared', now, job.name)
    else
      redis.call('ZREM', jobs .. 'declared', job.name)
    end
    if not (old and old.timing == job.timing and old.policy == job.policy and old.arguments == job.arguments) then
      save(job, old)
    end
  end
end
return {now, 1, alarm_for(earliest)}
