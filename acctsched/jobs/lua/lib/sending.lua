-- Takes ready runs from their lanes, for a batch to claim or for the caller to publish.
-- include: jobs/lanes
-- exports: withhold, take_ready, was_cut_short, sends_of_changed_lanes, sends_of_all_lanes

-- If the run must not start now, this puts it in the state that says why, and returns true.
local function withhold(run)
  if not may_run_again(run) then
    close_run(run)
  elseif has_expired(run) then
    expire(run)
  elseif not run.manual and is_abandoned(run.name) then
    set_state(run, 'stranded', now + args.tick)
  elseif not run.manual and read_state(run.name).paused then
    set_state(run, run.event and 'stranded' or 'blocked', now + args.tick)
  else
    return false
  end
  return true
end

-- `take_ready` looks at a bounded number of runs. If none of those could start, the script must be run again.
local is_cut_short = false
local function was_cut_short() return is_cut_short end

-- Returns up to `most` of the lane's oldest runs that may start. The caller gives each its next state.
local function take_ready(lane, most)
  local ready, taken, looked_at = ready_set(lane.name), {}, 0
  repeat
    local run_ids, names, found = ready:query('ZRANGE', 0, most - #taken - 1), {}, {}
    runs:load(run_ids)
    for i = 1, #run_ids do
      local run = runs:get(run_ids[i])
      if run and not run.holder then
        names[#names + 1], found[#found + 1] = run.name, run
      else
        ready:set(run_ids[i], nil)
      end
    end
    local loaded = load_jobs(names)
    stored.declared:load(names)
    for i = 1, loaded do
      ready:set(found[i].id, nil)
      if not withhold(found[i]) then taken[#taken + 1] = found[i] end
    end
    looked_at = looked_at + #run_ids
  until #taken == most or loaded < #names or not run_ids[1] or looked_at >= 2 * MOST_AT_ONCE
  is_cut_short = is_cut_short or (not taken[1] and looked_at > 0 and ready:query('ZCARD') > 0)
  return taken
end

-- Returns the lane's oldest run that may start, and leaves it ready.
local function first_ready(lane)
  local first = take_ready(lane, 1)[1]
  if first then set_state(first, 'ready', first.due) end
  return first
end

local function send_batches(sends, lane, count)
  local first = first_ready(lane)
  if not first then return end
  local ticket = note_sent(lane, count)
  for i = 0, count - 1 do
    append(sends, {first.due, first.id, ticket + i, lane.name, 1, 0, 0, read_job(first.name).policy, '[[],{}]'})
  end
end

local function send_runs(sends, lane, count)
  local taken, ahead = take_ready(lane, count), in_transit(lane)
  local ticket = note_sent(lane, #taken)
  for i, run in ipairs(taken) do
    -- Resends grow rarer so that copies do not pile up in a queue that is not moving. One outage can lose both a
    -- message and its first resend, so the wait doubles only after that.
    local doublings = ahead > 0 and math.max(0, math.min(run.sends - 1, 4)) or 0
    local wait = args.lease * 2 ^ doublings + (ahead + i) * lane.number('spacing')
    set_state(run, 'sent', now + math.floor(wait))
    local job = read_job(run.name)
    append(sends, {run.due, run.id, ticket + i - 1, lane.name, 0, math.min(run.deaths, 1), run.retries,
      job.policy, job.arguments})
  end
end

-- Keeps a batch or two of a listener's events ready. The rest take less memory in its list.
local function open_events(lane)
  local job = read_job(lane.listener)
  if not job or ready_set(lane.name):query('ZCARD') >= MOST_AT_ONCE then return end
  local state = read_state(job.name)
  local texts = not (state.paused or is_abandoned(job.name)) and redis.call('LPOP', root.events .. job.name, MOST_AT_ONCE)
  if not (texts and texts[1]) then return end
  for _, text in ipairs(texts) do open_event(job, lane.name, text) end
  state.runs = (state.runs or 0) + #texts
  write_state(job.name, state)
end

-- Appends a row, with the fields of ReadyRun in order, for each message that the lane has room for.
-- With `has_taker`, the batch that is running this script will claim again.
local function add_sends(sends, lane, may_send_extra, has_taker)
  if lane.listener then open_events(lane) end
  local ready = ready_set(lane.name)
  local backlog = ready:query('ZCARD')
  if backlog > 0 and #sends < MOST_AT_ONCE then
    local in_batches = is_batching(lane, backlog)
    if in_batches then note_batching(lane, true) end
    local room = (in_batches and room_for_batches or room_for_runs)(lane, backlog, has_taker)
    -- A message that waits for a rate limit is not lost, and more would fill its worker's prefetch.
    local may_be_lost = math.abs(now - lane.number('started_at')) >= 2 * lane.number('spacing')
    if room <= 0 and may_send_extra and may_be_lost and first_ready(lane) and allow_extra_message(lane) then
      -- Only a run with its own message can be flagged for a task that no worker has.
      room, in_batches = 1, in_batches and (lane.listener or has_live_worker(task_of_lane(lane.name)))
    end
    if room > 0 then
      local send = in_batches and send_batches or send_runs
      send(sends, lane, math.min(room, MOST_AT_ONCE - #sends))
    end
    if room > 0 or may_send_extra then backlog = ready:query('ZCARD') end
  end
  if backlog == 0 then
    note_lane_empty(lane.name)
    note_batching(lane, false)
    note_idle(lane)
  end
  return sends
end

local function open_events_of(name)
  local lane = listeners.lane_of(name)
  if lane then open_events(open_lane(lane)) end
end

-- Returns the messages to publish for `lane`, if given, and for each lane in which this script has made a run ready.
local function sends_of_changed_lanes(lane, has_taker)
  local sends = lane and add_sends({}, lane, false, has_taker) or {}
  for _, name in ipairs(events.notified) do open_events_of(name) end
  for _, name in ipairs(changed_lanes) do
    if not (lane and lane.name == name) then add_sends(sends, open_lane(name)) end
  end
  return sends
end

-- With `may_send_extra`, a lane that has no room may send one message more, in case those in transit were lost.
local function sends_of_all_lanes(may_send_extra, is_left_out)
  local sends = {}
  for _, listener in ipairs(events.listeners()) do open_events_of(listener.name) end
  for _, name in ipairs(redis.call('SMEMBERS', jobs.lanes)) do
    if not (is_left_out and is_left_out[name]) then add_sends(sends, open_lane(name), may_send_extra) end
  end
  return sends
end
