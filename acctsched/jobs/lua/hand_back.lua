-- Takes back runs whose messages will start nothing, as they could not be published or their claim failed. It sends
-- nothing, or that could go round without end while the fault lasts. A run with its own message waits for the next
-- step, and a batch's runs for the next script that sends for their lane.
-- args: messages (rows with the fields of RunRef in order, and then Celery's count of retries), holder (if the one
--   message's claim may have been made, though its reply was lost)
-- include: jobs/lanes

for _, message in ipairs(args.messages) do
  local run_id, ticket, lane, retries = unpack(message)
  note_arrival(open_lane(lane), ticket)
  local run = runs:get(run_id)
  -- With another count, the run is waiting for a retry that must not come early.
  if run and run.state == 'sent' and run.retries == retries then
    set_state(run, 'sent', math.min((step + 1) * args.tick, tonumber(stored.resend:get(run_id) or now)))
  end
end

-- A claim gives its holder and all of its runs the same deadline.
local lane = args.messages[1][3]
local deadline = args.holder and redis.call('ZSCORE', jobs.holders .. lane, args.holder)
if deadline then
  local run_ids = stored.leases:query('ZRANGEBYSCORE', deadline, deadline)
  runs:load(run_ids)
  for _, run_id in ipairs(run_ids) do
    local run = runs:get(run_id)
    if run and run.holder == args.holder then
      if is_current(run) then undo_claim(run) else close_run(run) end
    end
  end
  note_holder(open_lane(lane), args.holder, false)
end
return commit(true)
