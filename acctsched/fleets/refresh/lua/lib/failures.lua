-- A run of failures lasts from an account's first failure until its next success. Meanwhile the account is in
-- ns.failing, by its latest cause, and in ns.failing_since, by when the run began.
-- include: fleets/records
-- exports: failures

local failures = {}
-- `failed` lists {key, cause, record (the new one)}. Call this before the new records are stored.
function failures.add(failed)
  local keys, causes, starts = {}, {}, {}
  for i, each in ipairs(failed) do keys[i] = each.key end
  local was_failing, since = get_scores(ns.failing, keys), get_scores(ns.failing_since, keys)
  for i, each in ipairs(failed) do
    append(causes, each.cause, each.key)
    if not was_failing[i] then
      append(starts, now, each.key)
    elseif not since[i] then
      -- Release 0.1.0 stored only the time of the latest failure.
      append(starts, failed_at_of(own_record(each.key)) or now, each.key)
    end
  end
  call_in_chunks('ZADD', ns.failing, causes)
  call_in_chunks('ZADD', ns.failing_since, starts)
end

function failures.clear(keys)
  if not keys[1] or redis.call('EXISTS', ns.failing) == 0 then return end
  call_in_chunks('ZREM', ns.failing, keys)
  call_in_chunks('ZREM', ns.failing_since, keys)
end
