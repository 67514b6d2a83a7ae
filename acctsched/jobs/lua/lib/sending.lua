-- Lets only as many runs wait in a broker queue as start in a moment. The rest wait in Redis, so that a burst
-- cannot hold up ticks and fleets, and an unconsumed queue cannot hold up the others.
-- include: jobs/runs
-- include: storage/in_transit
-- schema: QUEUE_FIELDS
-- exports: UNTRACKED, horizon, open_queue, note_start, take_ready, take_ready_everywhere

-- Runs with track=False have this queue name. Nothing reports their arrival, so they are not limited.
local UNTRACKED = ''
local MOST_AT_ONCE, MOST_BYTES = 200, 1000000
local LEAST_IN_TRANSIT = 3
-- A queue's pace is the number of runs that start in one window of this many milliseconds.
local horizon = math.min(2000, args.tick / 6)
local window = math.floor(now / horizon)

local function open_queue(name) return open_hash(jobs.queue .. name, QUEUE_FIELDS) end

local function note_start(queue, ticket)
  note_arrival(queue, ticket)
  local last = queue.number('window')
  if last ~= window then
    queue.set('starts_before', last == window - 1 and queue.number('starts') or 0)
    queue.set('window', window)
  end
  queue.set('starts', last == window and queue.number('starts') + 1 or 1)
end

local function room_in(queue)
  local age = math.abs(window - queue.number('window'))
  local pace = age == 0 and math.max(queue.number('starts'), queue.number('starts_before'))
    or age == 1 and queue.number('starts') or 0
  local bound = math.max(pace, LEAST_IN_TRANSIT + math.floor(redis.call('ZCARD', jobs.leases) / 2))
  local room = bound - in_transit(queue)
  -- Publishing many at once is much cheaper than one at a time.
  return (room >= bound / 4 or room >= MOST_AT_ONCE) and room or 0
end

-- Appends a row for each run to publish: its id, ticket, queue, Celery's retry count, policy and arguments.
local function take_ready(sends, name, queue, may_send_extra)
  local ready = jobs.ready .. name
  if redis.call('EXISTS', ready) == 0 then return sends end
  local room = name == UNTRACKED and MOST_AT_ONCE or math.min(room_in(queue), MOST_AT_ONCE - #sends)
  if room == 0 and #sends == 0 and may_send_extra and allow_extra_message(queue) then room = 1 end

  local first, ticket, bytes = #sends, queue.number('sent'), 0
  for _ = 1, 2 * MOST_AT_ONCE do
    local run_id = #sends - first < room and bytes < MOST_BYTES and redis.call('ZPOPMIN', ready)[1]
    if not run_id then break end
    local run = read_run(run_id)
    local job = run and not run.holder and read_job(run.name)
    if job and not run.manual and is_abandoned(run.name) then
      redis.call('ZADD', jobs.resend, now + args.tick, run_id)
    elseif job and (run.manual or not read_state(run.name).paused) then
      -- One outage can lose both a message and its first resend, so the wait doubles only after that.
      redis.call('ZADD', jobs.resend, now + args.lease * 2 ^ math.max(0, math.min(run.sends - 1, 4)), run_id)
      ticket, bytes = ticket + 1, bytes + #job.arguments
      append(sends, {run_id, ticket, name, run.retries, job.policy, job.arguments})
    end
  end
  issue_tickets(queue, #sends - first)
  redis.call('PEXPIRE', jobs.queue .. name, DAY)
  return sends
end

local function take_ready_everywhere(may_send_extra)
  local sends = {}
  for _, name in ipairs(redis.call('SMEMBERS', jobs.queues)) do
    if #sends < MOST_AT_ONCE then take_ready(sends, name, open_queue(name), may_send_extra) end
    if redis.call('EXISTS', jobs.ready .. name) == 0 then redis.call('SREM', jobs.queues, name) end
  end
  return sends
end
