-- Estimates when an account on the fleet's waitlist is called, taking all that wait to cost what it does.
-- args: fleet, bucket, ahead (how many accounts of the fleet are before it)
-- Returns {limit, at}, without `at` if that cannot be foreseen, or nil if nothing waits there any more.
-- include: fleets/survey
-- include: fleets/waitlist
-- include: limits/waiters

local key = waitlist.first_keys(args.bucket, args.ahead, 1)[1] or waitlist.first_keys(args.bucket, 0, 1)[1]
if not key then return false end
local _, cost, group = waitlist.parse(waitlist.read({key})[1])
local bucket = limiter.open(args.bucket, limiter.limits_of_takes(string.match(args.bucket, '^[^\t]*')))

-- Other fleets' waitlists are served meanwhile, about as fast as this one.
local accounts = args.ahead
for _, other in ipairs(redis.call('SMEMBERS', root.waitlists)) do
  if other ~= namespace then
    local count = redis.call('ZLEXCOUNT', other .. NAMESPACE_KEYS.waitlist, '[' .. bucket.id .. '\1', '(' .. bucket.id .. '\2')
    accounts = accounts + math.min(count, args.ahead)
  end
end
local takes = math.floor(accounts / group) + redis.call('ZCOUNT', root.waiters_due .. bucket.id, now - 1000, '+inf')

local at, limit = limiter.earliest(bucket, cost, takes * cost)
limiter.places(bucket, true)
local free_at, is_measured = place_at(bucket, takes)
if free_at and at <= (is_measured and free_at or now) then return answer({limit = 'in_flight', at = is_measured and free_at}) end
return answer({limit = at > now and limit, at = math.ceil(math.max(at, now))})
