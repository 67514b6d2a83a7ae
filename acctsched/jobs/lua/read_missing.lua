-- args: names (of jobs that code declares)
-- Returns those that Redis lacks.
-- include: jobs/table

local missing = {}
for _, name in ipairs(args.names) do
  if is_missing(name) then append(missing, name) end
end
return missing
