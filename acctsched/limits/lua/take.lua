-- Serves all that one process has to ask of the limiter.
-- args: holder, slack (how late the process may start a call), quotas ({name: the limits in its code}),
--   new (the names that it has not used before), held ({bucket: its places}), place_times ({bucket: how long
--   those that it has just freed were held}), holds ([bucket, delay]), unused ([buckets, cost, at, latest]),
--   postponed and started ([buckets, cost, latest, its new latest]), gone ([bucket, waiter]), callers,
--   takes ([buckets, cost, wait, waiter, caller's index, since, waits_in, lent])
-- A caller is a Standing of takers.py, with `is_only_place`. `waits_in` is the bucket among whose waiters
-- the take is, and `lent` lists buckets in which it needs no place. The last three may be false or left out.
-- Returns JSON: {now, postponed (whether each was), answers}, with a row for each take. Its times count from `now`.
--   [GRANTED, at, good_for, the buckets in which it has taken a place, whether to report when its call starts]
--   [WAIT, when to ask again, bucket]
--   [PUT_OFF, delay, bucket, limit]
--   [NEVER, the most that fits, bucket, limit]
-- include: limits/waiters
-- schema: NAMESPACE_KEYS

local GRANTED, WAIT, PUT_OFF, NEVER = 0, 1, 2, 3
-- A take is granted at most this far ahead, so that a hold takes effect soon and no place is held idle.
local HORIZON = math.min(50, clock.longest_wait)
local NO_WAIT = math.min(2, clock.longest_wait)
local LONGEST_SILENCE, PLACE_POLL = 1000, 4
-- Callers that may never come back are spread over no longer than this.
local LONGEST_SPREAD = 600000
-- As a time of arrival, this is before all others.
local FIRST = -1

record_format()
for name, declared in pairs(args.quotas) do
  local quota = limiter.open_quota(name)
  if args.new[name] or not quota.fields.taken then
    if quota.fields.taken and quota.fields.taken ~= args.new[name] and args.new[name] then limiter.note_change(name) end
    quota.set('taken', args.new[name] or cjson.encode(declared))
  end
  redis.call('ZADD', root.taken_quotas, now, name)
end

local function open(id) return limiter.open(id, args.quotas[string.match(id, '^[^\t]*')]) end

local with_places = {}
-- The process's own count stands, so a lost reply or a restart of Redis is put right by the next request.
local function note_own_places(bucket)
  if with_places[bucket] then return end
  with_places[bucket] = true
  limiter.set_places(bucket, args.holder, args.held[bucket.id] or 0)
end

for id in pairs(args.held) do note_own_places(open(id)) end
for id, time in pairs(args.place_times) do
  local bucket = open(id)
  local known = limiter.number(bucket, 'place_time')
  if limiter.number(bucket, 'crowded_until') > now then limiter.set(bucket, 'place_time', known > 0 and 0.7 * known + 0.3 * time or time) end
end
for _, hold in ipairs(args.holds) do
  local bucket, ends = open(hold[1]), now + hold[2] + clock.rounding
  limiter.hold(bucket, ends)
  note_crowded(bucket, ends)
end
for _, unused in ipairs(args.unused) do
  for _, id in ipairs(unused[1]) do limiter.give_back(open(id), unused[2], unused[3], unused[4]) end
end

local function redate(ids, cost, latest, new_latest)
  for _, id in ipairs(ids) do limiter.redate(open(id), cost, latest, new_latest) end
end

local postponed = {}
for i, take in ipairs(args.postponed) do
  postponed[i] = true
  for _, id in ipairs(take[1]) do postponed[i] = postponed[i] and limiter.may_postpone(open(id), take[3]) end
  if postponed[i] then redate(unpack(take)) end
end
for _, take in ipairs(args.started) do redate(unpack(take)) end
for _, gone in ipairs(args.gone) do waiters.leave(open(gone[1]), gone[2]) end

local function reservation_of(caller, cost) return string.format('run:%s|%.14g', caller.run_id, cost) end

-- Returns a time of its own for a caller that has no reservation, so that such callers are not woken in a crowd.
local function spread(bucket, cost, at)
  local following, limits = limiter.number(bucket, 'next_told'), bucket.limits
  if following < at + LONGEST_SPREAD then at = math.max(at, following) end
  local place_share = limits.in_flight > 0 and math.max(100, limiter.number(bucket, 'place_time')) / limits.in_flight or 0
  limiter.set(bucket, 'next_told', at + math.max(cost * limits.spacing, place_share))
  return at
end

-- A fleet's account is released from its waitlist later. Nobody knows when a place will be free, so none is reserved.
local function put_off(bucket, caller, cost, at, limit)
  if caller.run_id and limit ~= 'in_flight' then
    -- A run that has had its turn goes to the back, or one that never finishes would starve the others.
    local since = caller.kind == 'returning' and FIRST or now
    local ahead = select(2, reservations.ahead_of(bucket, nil, since, cost))
    if caller.kind ~= 'new' then at = math.max(at, (limiter.earliest(bucket, cost, ahead))) end
    reservations.join(bucket, reservation_of(caller, cost), since, at)
  elseif not caller.namespace then
    at = spread(bucket, cost, at)
  end
  note_crowded(bucket, at)
  return {PUT_OFF, math.max(1, math.ceil(at - now)), bucket.id, limit}
end

-- A fleet's account that is new to a bucket goes behind those of its fleet that are waiting for it.
local function behind_waitlist(buckets, caller, cost)
  local waitlist = caller.namespace .. NAMESPACE_KEYS.waitlist
  if caller.has_waitlist == nil then caller.has_waitlist = redis.call('EXISTS', waitlist) == 1 end
  for _, bucket in ipairs(caller.has_waitlist and buckets or {}) do
    local count = redis.call('ZLEXCOUNT', waitlist, '[' .. bucket.id .. '\1', '(' .. bucket.id .. '\2')
    if count > 0 then
      local at, limit = limiter.earliest(bucket, cost, count * cost)
      local free_at = place_at(bucket, count) or 0
      return put_off(bucket, caller, cost, math.max(at, free_at), free_at > at and 'in_flight' or limit)
    end
  end
end

local function too_costly(buckets, cost)
  for _, bucket in ipairs(buckets) do
    for _, limit in ipairs(bucket.limits.windows) do
      if cost > limit.most then return {NEVER, limit.most, bucket.id, limit.name} end
    end
  end
end

-- Booking a take ahead for the sake of one bucket would leave a faster one unused until then.
local function would_waste(buckets, binding, cost, at)
  for _, bucket in ipairs(buckets) do
    local spacing = bucket.limits.spacing
    if bucket ~= binding and spacing > 0 and at - math.max(now, (limiter.earliest(bucket, cost, 0))) > math.max(NO_WAIT, spacing) then
      return true
    end
  end
  return false
end

local function is_near_limit(bucket)
  for _, log in ipairs(limiter.logs(bucket)) do
    if log.total > log.limit.most / 4 then return true end
  end
  return limiter.number(bucket, 'crowded_until') > now
end

-- A slow process saves postponing each grant by asking for more time. Near a limit that time would be lost to other
-- takes, so the process then reports its real start. In a long log that costs too much. Returns how long the
-- grant lasts, and whether to report.
local function validity_in(bucket)
  local usual = bucket.limits.good_for
  if args.slack <= usual then return usual, false end
  if not is_near_limit(bucket) then return args.slack, false end
  for _, log in ipairs(limiter.logs(bucket)) do
    if not usage_log.is_short(log) then return usual, false end
  end
  return args.slack, true
end

-- `at` is when it could start behind all who are ahead of it, and so need not be worked out again if none is.
local function grant(buckets, cost, lent, at)
  local good_for, placed, is_passing, reports_start = math.huge, false, false, false
  for _, bucket in ipairs(buckets) do
    local validity, is_wanted = validity_in(bucket)
    good_for, reports_start, is_passing = math.min(good_for, validity), reports_start or is_wanted, is_passing or bucket.is_passed
  end
  if is_passing then
    at = 0
    for _, bucket in ipairs(buckets) do at = math.max(at, (limiter.earliest(bucket, cost, 0))) end
  end
  for _, bucket in ipairs(buckets) do
    limiter.spend(bucket, cost, at, math.max(at, now) + good_for)
    if bucket.limits.in_flight > 0 and not (lent and lent[bucket.id]) then
      limiter.set_places(bucket, args.holder, bucket.holders[args.holder] + 1)
      placed = placed or {}
      append(placed, bucket.id)
    end
    if bucket.state.next_told and at <= now and not bucket.is_passed then limiter.set(bucket, 'next_told', 0) end
  end
  return {GRANTED, at - now, good_for, placed, reports_start}
end

-- Returns the bucket that has a take wait longest by time, until when and by which limit; and then any bucket
--   that has no place for it, with the number of waiters that are ahead of it there.
local function obstacles(buckets, cost, waiter, since, lent, is_new)
  local binding, at, limit, full, ahead_in_full = nil, 0, nil, nil, 0
  for _, bucket in ipairs(buckets) do
    local count, ahead = waiters.ahead_of(bucket, waiter, since, cost)
    -- Calls that are under way, or have had their wait, would lose work behind those that have yet to come back.
    if is_new then
      local reserved, reserved_cost = reservations.ahead_of(bucket, nil, since, cost)
      count, ahead = count + reserved, ahead + reserved_cost
    end
    bucket.is_passed = count > 0
    local earliest, reason = limiter.earliest(bucket, cost, ahead)
    if earliest > at or not binding then binding, at, limit = bucket, earliest, reason end
    if bucket.limits.in_flight > 0 and not (lent and lent[bucket.id]) then
      note_own_places(bucket)
      if count >= limiter.free_places(bucket) and not (full and ahead_in_full >= count) then full, ahead_in_full = bucket, count end
    end
  end
  return binding, at, limit, full, ahead_in_full
end

local function answer(ids, cost, wait, waiter, caller, since, waits_in, lent)
  local buckets = {}
  for i, id in ipairs(ids) do buckets[i] = open(id) end
  local is_new_account = caller.kind == 'new' and caller.namespace and not waits_in
  local refusal = too_costly(buckets, cost) or is_new_account and behind_waitlist(buckets, caller, cost)
  if refusal then return refusal end
  for _, bucket in ipairs(caller.run_id and not waits_in and buckets or {}) do reservations.leave(bucket, reservation_of(caller, cost)) end
  if caller.kind == 'returning' then since = FIRST end

  local binding, at, limit, full, ahead = obstacles(buckets, cost, waits_in and waiter, since, lent, caller.kind == 'new')
  -- While other accounts could run, only the fleet's spare places wait for a key.
  local lacks_spare_place = is_new_account and caller.spare_places and caller.spare_places < 1
  local horizon = lacks_spare_place and caller.is_only_place and binding.key and NO_WAIT or HORIZON
  local is_wasteful = buckets[2] and at > now and would_waste(buckets, binding, cost, at)
  if at <= now + math.min(horizon, wait) and not full and not is_wasteful then return grant(buckets, cost, lent, at) end

  local back_at = is_wasteful and at - NO_WAIT / 2 or at - 0.8 * HORIZON
  if full and at <= now + math.min(HORIZON, wait) then
    binding, limit, at = full, 'in_flight', place_at(full, ahead)
    back_at = now + math.min(wait, math.max(PLACE_POLL, 2 * ahead / full.limits.in_flight))
    if wait <= 0 then return put_off(binding, caller, cost, at, limit) end
  elseif at > now + wait then
    return put_off(binding, caller, cost, at, limit)
  end
  if is_new_account and caller.spare_places and binding.key then
    if lacks_spare_place then return put_off(binding, caller, cost, at, limit) end
    caller.spare_places = caller.spare_places - 1
  end
  back_at = math.min(math.max(back_at, now + 1), now + LONGEST_SILENCE)
  waiters.join(binding, waiter, since, back_at)
  if caller.kind ~= 'underway' or not caller.namespace then
    limiter.set(binding, 'newcomers_until', math.max(back_at + 100, limiter.number(binding, 'newcomers_until')))
  end
  return {WAIT, math.ceil(back_at - now), binding.id}
end

local answers = {}
for i, take in ipairs(args.takes) do
  local waiter, waits_in = take[4], take[7]
  answers[i] = answer(take[1], take[2], take[3], waiter, args.callers[take[5]], take[6] or now, waits_in, take[8])
  if waits_in and not (answers[i][1] == WAIT and answers[i][3] == waits_in) then waiters.leave(open(waits_in), waiter) end
end
for bucket in pairs(with_places) do limiter.lease_places(bucket, args.holder) end
limiter.save_all()
return cjson.encode({now = now, postponed = postponed, answers = answers})
