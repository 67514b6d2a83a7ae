-- Stores jobs. A job keeps its next turn if its timing is unchanged.
-- args: nonce, planned_at (the instant from which cron jobs' first turns were worked out), declared, only
--   ("missing": save just the jobs that are not stored; "declared": just the stored jobs that come from code)
-- ARGV[2..]: for each job its name, first turn, `until`, timing, policy and arguments, joined by \1. A first
--   turn is an instant, "+N" for N ms from now, "sN" for N ms from this step's start, "cN" for a cron's
--   instant, or empty.
-- Returns {now, stored, alarm}. Nothing is stored if a cron's first turn is out of date.
-- include: jobs/runs

local given = {}
for i = 2, #ARGV do
  local name, kind, first, ends, timing, policy, arguments =
    string.match(ARGV[i], '^([^\1]*)\1([+sc]?)([^\1]*)\1([^\1]*)\1([^\1]*)\1([^\1]*)\1(.*)$')
  first, ends = tonumber(first), tonumber(ends)
  if kind == 'c' and (first <= now or args.planned_at > now) then return by_name({now = now, stored = false}) end
  -- The clock is rounded down, and that must not cut a delay short.
  if kind == '+' then first = now + first + (first == 0 and 0 or clock.rounding) end
  if kind == 's' then first = step * args.tick + first end
  if first and ends and first > ends then first = nil end
  append(given, {name = name, first = first, timing = timing, policy = policy, arguments = arguments})
end

record_format()
local counter = redis.call('HINCRBY', meta, META.job_counter, #given) - #given
-- The table gets a random id, by which an export tells whether an older backup came from this same table.
if counter == 0 then redis.call('HSET', meta, META.job_table, args.nonce) end
local earliest = math.huge

local function reset(job)
  local state = read_state(job.name)
  write_state(job.name, {paused = state.paused})
  for _, set in ipairs({jobs.ended, jobs.failing, jobs.planned}) do redis.call('ZREM', set, job.name) end
end

local function save(job, old)
  counter = counter + 1
  local waits = old and redis.call('ZSCORE', jobs.due, old.member)
  write_job(job, counter, waits and old.sequence)
  if old then redis.call('ZREM', jobs.halted, job.name) end
  local dropped = old and drop_waiting_runs(job.name)
  if waits and old.timing == job.timing then
    -- The dropped runs' messages carry the old arguments, so new runs are opened for the same turns.
    for _, run in ipairs(dropped) do open_run(job, run) end
    return
  end
  if old then reset(job) end
  if job.first then
    redis.call('ZADD', jobs.due, to_score(job.first), job.sequence .. job.name)
    if job.first <= now or job.first % args.tick ~= 0 then earliest = math.min(earliest, job.first) end
  else
    redis.call('ZREM', jobs.due, job.sequence .. job.name)
    redis.call('ZADD', jobs.ended, NEVER, job.name)
    start_expiry(job.name, {})
  end
end

local function is_wanted(job, old)
  if args.only == 'declared' then return old and redis.call('ZSCORE', jobs.declared, job.name) end
  return not (old and args.only == 'missing')
end

for _, job in ipairs(given) do
  local old = read_job(job.name)
  if is_wanted(job, old) then
    if args.declared then
      redis.call('ZADD', jobs.declared, now, job.name)
    else
      redis.call('ZREM', jobs.declared, job.name)
    end
    if not (old and old.timing == job.timing and old.policy == job.policy and old.arguments == job.arguments) then
      save(job, old)
    end
  end
end
return by_name({now = now, stored = true, alarm = alarm_for(earliest)})
