-- Finds when a tick next has something to do besides its fleets' work.
-- args: fleets and jobs (the names that the code declares)
-- Returns {fleets (the stored names), step (unless nothing is to come), kept (the constants of fleets/readings)}.
--   An early step is harmless.
-- include: fleets/readings
-- include: jobs/table

local due = math.huge
local function note_first(set, unit)
  local score = redis.call('ZRANGE', set, 0, 0, 'WITHSCORES')[2]
  if score and score ~= 'inf' then due = math.min(due, math.floor(score / unit)) end
end

note_first(jobs.due, 1)
for _, set in ipairs({jobs.resend, jobs.ended, root.alarms}) do note_first(set, args.tick) end

for _, listener in ipairs(events.listeners()) do
  if redis.call('EXISTS', root.events .. listener.name) == 1 and not read_state(listener.name).paused then due = step end
end

local fleets, is_stored = redis.call('SMEMBERS', root.fleets), {}
for _, name in ipairs(fleets) do is_stored[name] = true end
for _, name in ipairs(args.fleets) do
  if not is_stored[name] then due = step end
end
local has_lost_data = redis.call('HEXISTS', meta, META.used) == 0
if has_lost_data or missing_jobs(args.jobs)[1] or redis.call('EXISTS', jobs.lanes, jobs.leases) > 0 then due = step end
return by_name({fleets = fleets, step = due < math.huge and due or nil, kept = {RECENT_STEPS, DAY_POINTS, DAY_SPACING}})
