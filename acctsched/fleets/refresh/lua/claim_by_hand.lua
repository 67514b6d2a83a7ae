-- Leases one account for `acctsched run`, even if it is parked or its fleet is paused. Unlike claim_batch, this
-- leaves all that the account has as it is, so that release_by_hand can undo it.
-- args: fleet, namespace, holder, key (its home key), worker
-- Returns nil if it is not a member. If it cannot start yet, returns {waits_for, ends (if known), bucket}.
--   Otherwise returns {now, key, record, cursor, batch_size, schedule (the text of any own one)}.
-- include: limits/quota
-- include: fleets/batches
-- include: fleets/directory

refuse_during_copy()
recover_batches()
local key = locate(args.key)
local record = read_record(key)
if not record then return false end

if not is_unleased(key) then return by_name({waits_for = 'worker'}) end
if not_before_of(record) > now then return by_name({waits_for = 'own_retry_after', ends = not_before_of(record)}) end
if is_on_hold() then return by_name({waits_for = 'retry_after', ends = hold_ends()}) end
local blocked_until = quotas.blocked_until()
if blocked_until > now then
  return by_name({waits_for = 'quota', ends = blocked_until < math.huge and blocked_until or nil,
    bucket = (quotas.shortest() or {}).id})
end

local slot = slot_of(key)
local sweep = read_slot(slot).sweep
local is_yet_to_be_swept = is_within(ns.pending_ranges, key) and join_state_of(key, sweep) ~= NEW
-- Workers claim a `next_in` turn without looking for a lease, so it is set aside.
local next_in_turn = redis.call('ZSCORE', ns.next_in_turns, key) or nil
redis.call('ZREM', ns.next_in_turns, key)
set_holder(key, args.holder)
write_batch(args.holder, {keys = {key}, lane = REQUESTED, deaths = 0, removals = number('removals'), turn = now,
  worker = args.worker, began = now, next_in_turn = next_in_turn, last_sweep = is_yet_to_be_swept and sweep - 1 or sweep})
return by_name({now = now, key = key, record = record, cursor = redis.call('HGET', cursors, token_of(key)) or nil,
  batch_size = math.max(1, number('batch_size')), schedule = schedules.number_of(slot) > 0 and schedules.of(slot).text or nil})
