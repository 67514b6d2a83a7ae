-- args: quota (its name)
-- Returns {now, fields (its hash), calls, window, in_flight (the limits in force), spacing (text), running}.
-- include: limits/limits

local quota = open_quota(args.quota)
-- `is_live` would judge by this reader's lease, which may be shorter than the workers'.
local running = read_in_flight(quota, function(deadline) return deadline > now end)
return by_name({now = now, fields = by_name(quota.fields), calls = limit_of(quota, 'calls'),
  window = limit_of(quota, 'window'), in_flight = limit_of(quota, 'in_flight'),
  spacing = string.format('%.17g', spacing_of(quota)), running = running})
