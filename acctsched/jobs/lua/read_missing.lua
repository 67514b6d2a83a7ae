-- args: names (of jobs that code declares)
-- Returns those that Redis lacks.
-- include: jobs/table

return missing_jobs(args.names)
