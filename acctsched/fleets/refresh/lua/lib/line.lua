-- Orders the accounts that RetryAfter has put off, so that whoever has waited longest goes first.
-- `waiting_since` has the turn that each still waits to have served. Besides being in the retry lane,
-- such an account is in `put_off` (scored as there) until it is due, and then in `line` (by that turn).
-- include: fleets/records

local MOST_JOINING = 1000

-- `retries` alternates times and keys, as they were added to the retry lane.
local function note_retries(retries)
  if not retries[1] or redis.call('EXISTS', space .. 'waiting_since') == 0 then return end
  local keys, put_off = {}, {}
  for i = 2, #retries, 2 do append(keys, retries[i]) end
  for i, since in ipairs(get_many(space .. 'waiting_since', keys)) do
    if since then append(put_off, retries[2 * i - 1], keys[i]) end
  end
  call_with('ZREM', space .. 'line', keys)
  call_with('ZADD', space .. 'put_off', put_off)
end

local function end_waiting(keys)
  if not keys[1] or redis.call('EXISTS', space .. 'waiting_since') == 0 then return end
  call_with('HDEL', space .. 'waiting_since', keys)
  call_with('ZREM', space .. 'put_off', keys)
  call_with('ZREM', space .. 'line', keys)
end

-- Returns whether all that are due are in line now. Until then its order is not to be trusted.
local function fill_line()
  local keys = redis.call('ZRANGEBYSCORE', space .. 'put_off', '-inf', now, 'LIMIT', 0, MOST_JOINING)
  local joining = {}
  for i, since in ipairs(get_many(space .. 'waiting_since', keys)) do
    if since then append(joining, since, keys[i]) end
  end
  call_with('ZREM', space .. 'put_off', keys)
  call_with('ZADD', space .. 'line', joining)
  return #keys < MOST_JOINING
end

-- Up to `wanted` accounts that no lease covers, and their scores in the retry lane. Those that have
-- left that lane, as when they were claimed, leave the line here.
local function first_in_line(wanted)
  local keys, scores, gone, page = {}, {}, {}, 50
  for offset = 0, MOST_SCANNED - 1, page do
    local waiting = redis.call('ZRANGE', space .. 'line', offset, offset + page - 1)
    for i, due in ipairs(waiting[1] and redis.call('ZMSCORE', space .. 'retry', unpack(waiting)) or {}) do
      if not due or tonumber(due) > now then
        append(gone, waiting[i])
      elseif #keys < wanted and is_free(waiting[i]) then
        append(keys, waiting[i])
        append(scores, tonumber(due))
      end
    end
    if #waiting < page or #keys == wanted then break end
  end
  call_with('ZREM', space .. 'line', gone)
  return keys, scores
end
