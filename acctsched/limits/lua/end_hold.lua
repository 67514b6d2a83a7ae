-- Ends the hold on a quota, or on one key of it.
-- args: bucket
-- include: limits/limiter

local bucket = limiter.open(args.bucket, limiter.limits_of_takes(string.match(args.bucket, '^[^\t]*')))
if limiter.number(bucket, 'hold_until') <= now then return end
limiter.end_hold(bucket)
-- It is recorded as having ended now, so that `health` gives workers time to take the work that it kept waiting.
limiter.hold(bucket, now)
limiter.save(bucket)
