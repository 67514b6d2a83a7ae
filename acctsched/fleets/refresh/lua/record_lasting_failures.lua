-- Goes on where a tick has left off recording the runs of failures that have lasted a listener's `after`.
-- args: fleet, namespace
-- Returns 1 if more are left.
-- include: fleets/failures

return failures.record_lasting()
