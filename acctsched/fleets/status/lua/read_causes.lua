-- args: fleet, samples (how many keys to give of each cause), most_parked, cause (to read no other failure)
-- Returns {failures, parked, park_reasons}. Each failure is {cause, accounts, keys, record (of the first
--   key), traceback, origin}. `parked` is a count, and `park_reasons` has about `most_parked` of the reasons, by key.
-- include: fleets/survey

-- The first causes are read one by one. Any further ones are sampled at even ranks, which finds the large
-- ones.
local LISTED, SAMPLED = 200, 100

local failing, causes = ns.failing, {}

-- Lists a cause, unless all its accounts are parked. Returns the rank in ns.failing that follows those accounts.
local function add_cause(cause)
  local count, past = redis.call('ZCOUNT', failing, cause, cause), redis.call('ZCOUNT', failing, '-inf', cause)
  local parked = redis.call('ZCOUNT', ns.parked_failing, cause, cause)
  if count <= parked then return past end
  local found, keys = redis.call('ZRANGE', failing, past - count, math.min(past, past - count + args.samples + math.min(parked, 50)) - 1), {}
  for _, key in ipairs(found) do
    if #keys < args.samples and not (parked > 0 and redis.call('ZSCORE', ns.parked_failing, key)) then append(keys, key) end
  end
  append(causes, by_name({cause = cause, accounts = count - parked, keys = keys, record = redis.call('HGET', ns.records, keys[1] or found[1]),
    traceback = redis.call('HGET', ns.tracebacks, cause), origin = redis.call('HGET', ns.origins, cause)}))
  return past
end

if args.cause then
  add_cause(args.cause)
  -- A cause that has had an exception is no park's, which saves the caller a search of them all.
  if causes[1] or redis.call('HEXISTS', ns.origins, args.cause) == 1 then
    return answer({failures = causes, parked = 0, park_reasons = {}})
  end
else
  local rank, total = 0, redis.call('ZCARD', failing)
  for left = LISTED + SAMPLED, 1, -1 do
    if rank >= total then break end
    local past = add_cause(tonumber(redis.call('ZRANGE', failing, rank, rank, 'WITHSCORES')[2]))
    rank = left > SAMPLED and past or math.max(past, rank + math.floor((total - rank) / left))
  end
end

local parked = redis.call('HLEN', ns.parked)
local reasons = parked <= args.most_parked and redis.call('HGETALL', ns.parked)
  or redis.call('HSCAN', ns.parked, 0, 'COUNT', args.most_parked)[2]
return answer({failures = causes, parked = parked, park_reasons = reasons})
