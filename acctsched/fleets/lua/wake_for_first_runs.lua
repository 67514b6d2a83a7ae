-- args: fleet
-- Returns the wake-ups for accounts that an edit has just made new, or nil if those wait for their slots.
-- include: fleets/wakeups
return fleet.first_run == 'now' and plan_wakeups(true)
