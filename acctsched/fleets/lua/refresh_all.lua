-- Begins a pass over every account, or begins the one in progress again.
-- args: fleet, namespace
-- Returns the wake-ups.
-- include: fleets/wakeups

fleet_hash.delete('pass_ended')
for field, value in pairs({pass_from = 0, pass_done = 0, pass_began = now}) do set_field(field, value) end
passes.begin('all', now)
return plan_wakeups(true)
