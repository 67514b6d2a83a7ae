-- The line orders the accounts that RetryAfter has put off, so that whoever has waited longest goes first.
-- ns.waiting_since has the turn that each is still owed. Such an account is in ns.retry, and also in
-- ns.put_off (with the same score) until it is due, and from then on in ns.line (scored by that turn).
-- include: fleets/records
-- exports: line

local line = {}
local MOST_JOINING = 1000

-- Call this after adding to ns.retry, with the same list of times and keys. Those that are put off leave the line
-- until they are due.
function line.note_retries(retries)
  if not retries[1] or redis.call('EXISTS', ns.waiting_since) == 0 then return end
  local keys, put_off = {}, {}
  for i = 2, #retries, 2 do append(keys, retries[i]) end
  for i, since in ipairs(get_many(ns.waiting_since, keys)) do
    if since then append(put_off, retries[2 * i - 1], keys[i]) end
  end
  call_in_chunks('ZREM', ns.line, keys)
  call_in_chunks('ZADD', ns.put_off, put_off)
end

function line.remove(keys)
  if not keys[1] or redis.call('EXISTS', ns.waiting_since) == 0 then return end
  call_in_chunks('HDEL', ns.waiting_since, keys)
  call_in_chunks('ZREM', ns.put_off, keys)
  call_in_chunks('ZREM', ns.line, keys)
end

-- Moves accounts that are due into the line. Returns false if more are left, as its order is then incomplete.
function line.fill()
  local keys = redis.call('ZRANGEBYSCORE', ns.put_off, '-inf', now, 'LIMIT', 0, MOST_JOINING)
  local joining = {}
  for i, since in ipairs(get_many(ns.waiting_since, keys)) do
    if since then append(joining, since, keys[i]) end
  end
  call_in_chunks('ZREM', ns.put_off, keys)
  call_in_chunks('ZADD', ns.line, joining)
  return #keys < MOST_JOINING
end

-- Returns up to `wanted` accounts that no lease covers, and their scores in ns.retry. An account that has
--   left ns.retry, as when it was claimed, is dropped from the line here.
function line.first(wanted)
  local keys, scores, gone, page = {}, {}, {}, 50
  for offset = 0, MOST_SCANNED - 1, page do
    local waiting = redis.call('ZRANGE', ns.line, offset, offset + page - 1)
    for i, due in ipairs(waiting[1] and redis.call('ZMSCORE', ns.retry, unpack(waiting)) or {}) do
      if not due or tonumber(due) > now then
        append(gone, waiting[i])
      elseif #keys < wanted and is_unleased(waiting[i]) then
        append(keys, waiting[i])
        append(scores, tonumber(due))
      end
    end
    if #waiting < page or #keys == wanted then break end
  end
  call_in_chunks('ZREM', ns.line, gone)
  return keys, scores
end
