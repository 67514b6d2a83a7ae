-- Decides how many of a lane's messages may wait in the broker, and whether its runs go in batches. The other
-- runs wait in Redis, so that a burst cannot hold up ticks, fleets or another task.
-- include: jobs/outcomes
-- include: storage/in_transit
-- schema: LANE_FIELDS
-- exports: UNTRACKED, MOST_AT_ONCE, open_lane, note_holder, note_sent, note_start, note_idle, note_run_times
-- exports: note_batching, is_batching, batch_size, batch_slice, room_for_batches, room_for_runs

-- Runs with track=False are in this lane. Nothing reports their arrival, so they are not limited.
local UNTRACKED = ''
local MOST_AT_ONCE = 250
local LEAST_IN_TRANSIT, MOST_IN_TRANSIT = 3, 1000
-- Runs go in batches once so many are ready.
local LEAST_BACKLOG = 10
-- These four are in milliseconds.
local CLAIM_TIME = 40  -- One claim takes this much work.
local SLOW_RUN = 100  -- A lane whose mean run takes this long is not batched.
local LEAST_SLICE = 50  -- A batch goes on claiming for at least this long.
local MESSAGE_TIME = 2  -- A run's own message costs a worker this much.
-- The mean time of a run is taken over about this many runs.
local RUNS_IN_MEAN = 20

local lanes = {}
local function open_lane(name)
  if not lanes[name] then
    lanes[name] = open_hash(jobs.lane .. name, LANE_FIELDS)
    lanes[name].name, lanes[name].listener = name, listeners.of_lane(name)
  end
  return lanes[name]
end

local function keep(lane) redis.call('PEXPIRE', jobs.lane .. lane.name, DAY) end

-- A lane's holders are the processes that are busy with its runs.
local function note_holder(lane, holder, is_busy)
  local holders = jobs.holders .. lane.name
  if not is_busy then return redis.call('ZREM', holders, holder) end
  redis.call('ZREMRANGEBYSCORE', holders, '-inf', now)
  extend_lease(holders, holder)
  redis.call('PEXPIRE', holders, DAY)
end

local function count_holders(lane) return redis.call('ZCOUNT', jobs.holders .. lane.name, now, '+inf') end

-- Returns the first of `count` new tickets.
local function note_sent(lane, count)
  if count > 0 and not lane.fields.unanswered_since then lane.set('unanswered_since', now) end
  local first = issue_tickets(lane, count)
  keep(lane)
  return first
end

-- This is how long the lane's messages have lately waited behind those of others.
local function recent_wait(lane)
  return math.abs(lane.number('waited_at') - now) <= lane.number('wait') and lane.number('wait') or 0
end

local function active_lanes(lane) return jobs.active .. string.match(lane.name, '^[^\t]*') end

local function note_idle(lane) redis.call('ZREM', active_lanes(lane), lane.name) end

-- Notes that a worker has received the message with this ticket, and how long the lane waited for that.
local function note_start(lane, ticket)
  -- A task with a rate limit takes hardly any of its queue's time.
  if lane.number('spacing') == 0 then
    redis.call('ZADD', active_lanes(lane), now, lane.name)
    redis.call('PEXPIRE', active_lanes(lane), DAY)
  end
  note_arrival(lane, ticket)
  lane.set('started_at', now)
  if lane.fields.unanswered_since then
    local wait = math.min(now - lane.number('unanswered_since'), args.tick)
    lane.delete('unanswered_since')
    if wait > recent_wait(lane) then
      lane.set('wait', wait)
      lane.set('waited_at', now)
    end
  end
  keep(lane)
end

local function note_run_times(lane, count, milliseconds)
  if count == 0 then return end
  local earlier = lane.number('timed_runs')
  lane.set('run_time', (lane.number('run_time') * earlier + milliseconds) / (earlier + count))
  lane.set('last_run_time', milliseconds / count)
  lane.set('timed_runs', math.min(RUNS_IN_MEAN, earlier + count))
  keep(lane)
end

-- Returns how many milliseconds of the lane's work may wait in the broker for each process. In a queue that
-- others keep busy it is more, or the lane would get only a moment's work done for each trip through it. The
-- lanes that are at work in one queue share it.
local function allowance(lane)
  local longest = math.min(recent_wait(lane), args.tick / 2, 10000)
  local sharing = redis.call('ZCOUNT', active_lanes(lane), now - args.tick, '+inf')
  return math.max(math.min(2000, args.tick / 6), longest) / math.max(1, sharing)
end

local function note_batching(lane, is_on)
  if is_on == (lane.number('batching') == 1) then return end
  lane.set('batching', is_on and 1 or 0)
  keep(lane)
end

-- Once batches have begun they take the whole backlog, as later messages for single runs would overtake it.
-- Events never have messages of their own.
local function is_batching(lane, backlog)
  if lane.listener then return true end
  return (lane.number('batching') == 1 or backlog >= LEAST_BACKLOG) and own_lane(lane.name) ~= lane.name
    and lane.number('refuses_batches') == 0 and lane.number('run_time') < SLOW_RUN
end

local function batch_size(lane)
  if lane.number('timed_runs') == 0 then return 1 end
  return math.max(1, math.min(MOST_AT_ONCE, math.floor(CLAIM_TIME / (lane.number('run_time') + 0.001))))
end

-- Returns the milliseconds after which a batch claims no more.
local function batch_slice(lane) return math.max(LEAST_SLICE, allowance(lane) / 4) end

-- Returns how many more batches may be sent. With `has_taker`, a running batch will claim again, so a backlog that
-- is less than one claim needs no message.
local function room_for_batches(lane, backlog, has_taker)
  -- A task's first run is slower than the rest, so it says little about the need for more batches.
  if has_taker and lane.number('timed_runs') < 2 then return 0 end
  local by_time = lane.number('timed_runs') > 0 and count_holders(lane) * allowance(lane) / batch_slice(lane) or 0
  local claims = (has_taker and math.floor or math.ceil)(backlog / batch_size(lane))
  return math.min(math.max(1, math.floor(by_time)), claims) - in_transit(lane)
end

-- Returns how many more runs may be sent in messages of their own. A task's `spacing` is the milliseconds between
-- its starts that Celery's rate limit enforces.
local function room_for_runs(lane, backlog)
  if lane.name == UNTRACKED then return MOST_AT_ONCE end
  local holders, waiting, spacing = count_holders(lane), in_transit(lane), lane.number('spacing')
  local least = LEAST_IN_TRANSIT
  if spacing > 0 then
    least = 1 -- Each one that waits for the rate limit takes up a place in its worker's prefetch.
  elseif backlog + waiting > least then
    least = math.ceil(least / math.max(1, redis.call('SCARD', jobs.lanes)))
  end
  -- The mean is slow to show that runs have begun to take longer.
  local run_time = math.max(math.max(lane.number('run_time'), lane.number('last_run_time')) + MESSAGE_TIME, spacing)
  local by_time = lane.number('timed_runs') > 0 and math.max(1, holders) * allowance(lane) / run_time or 0
  local bound = math.max(least + math.floor(holders / 2), math.min(math.floor(by_time), MOST_IN_TRANSIT))
  local room = bound - waiting
  -- Publishing many at once is much cheaper than one at a time.
  return room >= math.min(bound / 4, MOST_AT_ONCE, backlog) and room or 0
end
