-- args: fleet, space
-- Returns {cause, accounts, one account's key, traceback} for each cause, up to a few hundred.
-- include: fleet

local causes, from = {}, '-inf'
for _ = 1, 300 do
  local first = redis.call('ZRANGEBYSCORE', space .. 'failing', from, '+inf', 'WITHSCORES', 'LIMIT', 0, 1)
  if not first[1] then break end
  local cause = tonumber(first[2])
  append(causes, {cause, redis.call('ZCOUNT', space .. 'failing', cause, cause), first[1],
    redis.call('HGET', space .. 'tracebacks', cause)})
  from = '(' .. first[2]
end
return causes
