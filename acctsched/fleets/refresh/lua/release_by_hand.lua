-- Ends a lease of claim_by_hand with no outcome and no death, as if the account had never been called.
-- args: fleet, namespace, holder
-- Returns the wake-ups, or nil if the lease has ended already.
-- include: fleets/wakeups

local batch = read_batch(args.holder)
if not batch then return false end
release_batch(args.holder, batch)
local key = batch.keys[1]

-- Returns whether a sweep has passed over the account for no other reason than this lease.
local function has_missed_turn()
  local has_come = read_slot(slot_of(key)).sweep > batch.last_sweep and not is_within(ns.pending_ranges, key)
  return has_come and redis.call('HEXISTS', ns.parked, key) == 0 and not redis.call('ZSCORE', ns.slow, key)
    and not waitlist.read({key})[1]
end

if was_removed[key] then return plan_wakeups() end
if next_in.has(key) then
  redis.call('ZADD', ns.next_in_turns, 'NX', batch.next_in_turn or step, key)
elseif has_missed_turn() then
  -- With a record of its own, the report of that sweep leaves its retry alone.
  give_own_record(key)
  redis.call('ZADD', ns.retry, 'LT', now, key)
end
unindex_if_regular(key)
return plan_wakeups()
