-- Stores jobs. A job keeps its next turn if at most its jitter and its end have changed.
-- args: nonce, planned_at (the instant from which cron jobs' first turns were worked out), declared,
--   needs_format_2, only ("missing": save just the jobs that are not stored; "declared": just the stored jobs
--   that come from code)
-- ARGV[2..]: for each job its name, first turn, `until`, timing, policy and arguments, joined by \1. A first
--   turn is an instant, "+N" for N ms from now, "sN" for N ms from this step's start, "cN" for a cron's
--   instant, or empty.
-- Returns {now, stored, alarm}. Nothing is stored if a cron's first turn is out of date.
-- include: jobs/outcomes

local given = {}
for i = 2, #ARGV do
  local name, kind, first, ends, timing, policy, arguments =
    string.match(ARGV[i], '^([^\1]*)\1([+sc]?)([^\1]*)\1([^\1]*)\1([^\1]*)\1([^\1]*)\1(.*)$')
  first, ends = tonumber(first), tonumber(ends)
  if kind == 'c' and (first <= now or args.planned_at > now) then return by_name({now = now, stored = false}) end
  -- The clock is rounded down, and that must not cut a delay short.
  if kind == '+' then first = now + first + (first == 0 and 0 or clock.rounding) end
  if kind == 's' then first = step * args.tick + first end
  append(given, {name = name, first = first, ends = ends, timing = timing, policy = policy, arguments = arguments})
end

record_format()
if args.needs_format_2 then use_latest_format() end
local counter = redis.call('HINCRBY', meta, META.job_counter, #given) - #given
-- The table gets a random id, by which an export tells whether an older backup came from this same table.
if counter == 0 then redis.call('HSET', meta, META.job_table, args.nonce) end
local earliest = math.huge

-- If two timings have the same turns but for jitter and their end, this returns how much later the new ones are.
local function shift_between(old_text, new_text)
  if old_text == new_text then return 0 end
  local old, new = decode_table(old_text), cjson.decode(new_text)
  for _, field in ipairs({'at', 'every', 'cron', 'tz', 'on_step', 'at_once'}) do
    if not old or cjson.encode({old[field]}) ~= cjson.encode({new[field]}) then return nil end
  end
  return (new.offset or 0) - (old.offset or 0)
end

local function plan_turn(job, turn)
  if turn and turn <= (job.ends or turn) then
    stored.due:set(job.member, to_score(turn))
    if turn <= now or turn % args.tick ~= 0 then earliest = math.min(earliest, turn) end
  else
    stored.due:set(job.member, nil)
    stored.ended:set(job.name, NEVER)
    if not open_lists:get(job.name) then start_expiry(job.name) end
  end
end

-- Runs in progress go on for the new definition. Waiting ones are opened anew, as their messages carry the old
-- arguments. If the job is planned afresh instead, that takes the place of those and of any further try.
local function carry_runs_over(job, old, keeps_its_turn)
  local waiting = drop_waiting_runs(job.name)
  local function reroute(run)
    -- Its lane may now be another task's or queue's, which matters only to a batch.
    if old.policy ~= job.policy then take_out_of_batches(run) end
  end
  for _, run in ipairs(open_runs(job.name)) do
    if run.version == old.version then
      run.version, run.is_last_try = job.version, not keeps_its_turn or nil
      reroute(run)
      runs:set(run.id, run)
    end
  end
  for _, run in ipairs(keeps_its_turn and waiting or {}) do
    reroute(run)
    open_run(job, {queue = run.queue, due = run.due, turn = run.turn, manual = run.manual, overlaps = run.overlaps,
      expires = not run.tries and run.expires or nil})
  end
  if changed_lanes[1] then earliest = math.min(earliest, now) end
end

local function replace(job, old)
  local score, shift = stored.due:get(old.member), shift_between(old.timing, job.timing)
  write_job(job, counter, score and old.sequence)
  stored.halted:set(job.name, nil)
  if shift then carry_runs_over(job, old, score) else drop_waiting_runs(job.name) end
  if score and old.timing == job.timing then return end
  -- Planning afresh could repeat the turn that has just run, or pass over the one that is about to.
  local next_turn = shift and to_instant(score)
  if not next_turn then
    local state = read_state(job.name)
    write_state(job.name, {paused = state.paused, has_failed = state.has_failed})
    for _, key in ipairs({'ended', 'failing', 'planned', 'held_up'}) do stored[key]:set(job.name, nil) end
  end
  plan_turn(job, next_turn and next_turn + shift or job.first)
end

local function is_wanted(job, old)
  if args.only == 'declared' then return old and stored.declared:get(job.name) end
  return not (old and args.only == 'missing')
end

local names = {}
for i, job in ipairs(given) do names[i] = job.name end
stored.table:load(names)
for _, job in ipairs(given) do
  local old = read_job(job.name)
  if is_wanted(job, old) then
    stored.declared:set(job.name, args.declared and now)
    counter = counter + 1
    if not old then
      write_job(job, counter)
      plan_turn(job, job.first)
      if args.declared then listeners.note_timing(job.name, job.timing) end
    elseif not (old.timing == job.timing and old.policy == job.policy and old.arguments == job.arguments) then
      replace(job, old)
      listeners.note_timing(job.name, job.timing)
    end
  end
end
return commit(by_name({now = now, stored = true, alarm = alarm_for(earliest)}))
