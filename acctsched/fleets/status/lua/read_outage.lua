-- args: fleet
-- Returns how many of its accounts have begun to fail since any call last succeeded.
-- include: fleets/fleet

return redis.call('ZCOUNT', ns.failing_since, '(' .. (fleet.succeeded_at or 0), '+inf')
