-- With first_run="now", an account is owed a first run until it has succeeded, failed or been put off. Having a record
-- does not show that, as a sweep also writes one for an account that it passes by.
-- include: fleets/records
-- exports: is_owed_first_run

local function is_owed_first_run(record)
  return fleet.first_run == 'now' and last_success_of(record) == NEVER_SUCCEEDED and not failed_at_of(record)
    and not_before_of(record) == 0
end
