-- Ends the hold on a quota, or on one key of it.
-- args: bucket
-- include: limits/limiter

local bucket = limiter.open(args.bucket, limiter.limits_of_takes(string.match(args.bucket, '^[^\t]*')))
limiter.end_hold(bucket)
