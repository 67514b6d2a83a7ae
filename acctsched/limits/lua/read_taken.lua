-- args: within
-- Returns the names of the quotas that `take` has used within that time, or that it has used and an operator has overridden.
-- include: limits/limiter

local names, used = {}, redis.call('ZRANGE', root.taken_quotas, 0, -1, 'WITHSCORES')
for i = 1, #used, 2 do
  local is_listed = tonumber(used[i + 1]) >= now - args.within
  for field in pairs(is_listed and {} or limiter.open_quota(used[i]).fields) do
    is_listed = is_listed or string.find(field, '^set_') or field == QUOTA_FIELDS.has_key_overrides
  end
  if is_listed then append(names, used[i]) end
end
return names
