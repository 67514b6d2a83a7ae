-- Returns the names of jobs with a run in progress.
-- include: jobs/runs

local names = {}
for _, run_id in ipairs(redis.call('ZRANGEBYSCORE', jobs.leases, now, '+inf', 'LIMIT', 0, 500)) do
  append(names, (runs:get(run_id) or {}).name)
end
return names
