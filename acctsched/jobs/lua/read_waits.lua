-- Returns {since (for each lane, since when it has had a run due and has started none), busy (the lanes that have a
--   run in progress)}.
-- include: jobs/lanes

local oldest = {}
local function note(lane, due) oldest[lane] = math.min(oldest[lane] or due, due) end

for _, lane in ipairs(redis.call('SMEMBERS', jobs.lanes)) do
  local due = redis.call('ZRANGE', jobs.ready .. lane, 0, 0, 'WITHSCORES')[2]
  if due then note(lane, tonumber(due)) end
end
for _, run_id in ipairs(redis.call('ZRANGE', jobs.resend, 0, 199)) do
  local run = runs:get(run_id)
  -- `sends` is above zero once a message has gone unclaimed. A job with no code is reported as failing
  -- instead.
  if run and run.state == 'sent' and (run.sends > 0 or run.expires and not run.tries) and not is_abandoned(run.name) then
    note(run.queue, run.due)
  end
end

local since = {}
for name, due in pairs(oldest) do
  local lane = open_lane(name)
  -- Runs that expire are always recent, however long their lane has stood still.
  due = math.min(due, tonumber(lane.fields.unanswered_since or due))
  local may_start_at = lane.number('started_at') + math.floor(lane.number('spacing'))
  if name ~= UNTRACKED then append(since, name, math.max(due, may_start_at)) end
end

local busy = {}
for _, run_id in ipairs(redis.call('ZRANGEBYSCORE', jobs.leases, now, '+inf', 'LIMIT', 0, 500)) do
  local run = runs:get(run_id)
  if run and run.state == 'running' then append(busy, run.queue) end
end
return by_name({since = since, busy = busy})
