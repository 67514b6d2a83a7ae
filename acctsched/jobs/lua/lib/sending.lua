-- Lets only a moment's worth of runs wait in each broker queue. The rest wait here, so that a
-- burst cannot hold up ticks and fleets, nor a stalled queue the others.
-- include: jobs/runs
-- include: storage/in_transit

-- The queue of runs that are only sent: nothing reports their arrival.
local UNTRACKED = ''
local MOST_AT_ONCE, MOST_BYTES = 200, 1000000
local horizon = math.min(2000, args.tick / 6)
local window = math.floor(now / horizon)

local function open_queue(name) return open_hash(jobs .. 'queue:' .. name) end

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
  local bound = math.max(pace, (args.least or 3) + math.floor(redis.call('ZCARD', jobs .. 'leases') / 2))
  local room = bound - under_way(queue)
  -- Publishing many at once is much cheaper than one at a time.
  return (room >= bound / 4 or room >= MOST_AT_ONCE) and room or 0
end

-- Appends {token, ticket, queue, Celery's retry count, policy, arguments} for each run to publish.
local function take_ready(sends, name, queue, may_probe)
  local ready = jobs .. 'ready:' .. name
  if redis.call('EXISTS', ready) == 0 then return sends end
  local room = name == UNTRACKED and MOST_AT_ONCE or math.min(room_in(queue), MOST_AT_ONCE - #sends)
  if room == 0 and #sends == 0 and may_probe and take_probe(queue) then room = 1 end

  local first, ticket, bytes = #sends, queue.number('sent'), 0
  for _ = 1, 2 * MOST_AT_ONCE do
    local token = #sends - first < room and bytes < MOST_BYTES and redis.call('ZPOPMIN', ready)[1]
    if not token then break end
    local run = read_run(token)
    local job = run and not run.holder and read_job(run.name)
    if job and not run.manual and has_left_code(run.name) then
      redis.call('ZADD', jobs .. 'resend', now + args.tick, token)
    elseif job and (run.manual or not read_state(run.name).paused) then
      redis.call('ZADD', jobs .. 'resend', now + args.lease * 2 ^ math.min(run.sends, 4), token)
      ticket, bytes = ticket + 1, bytes + #job.arguments
      append(sends, {token, ticket, name, run.retries, job.policy, job.arguments})
    end
  end
  issue_tickets(queue, #sends - first)
  redis.call('PEXPIRE', jobs .. 'queue:' .. name, DAY)
  return sends
end

local function take_ready_everywhere(may_probe)
  local sends = {}
  for _, name in ipairs(redis.call('SMEMBERS', jobs .. 'queues')) do
    if #sends < MOST_AT_ONCE then take_ready(sends, name, open_queue(name), may_probe) end
    if redis.call('EXISTS', jobs .. 'ready:' .. name) == 0 then redis.call('SREM', jobs .. 'queues', name) end
  end
  return sends
end
