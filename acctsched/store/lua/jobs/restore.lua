-- Puts jobs back as a backup has them, in place of any of the same name.
-- args: nonce, jobs ({name, timing, policy, arguments, state, history, pending, next_turn,
--   next_retry, unfinished (a run was open), declared, queue} each)
-- include: runs

stamp_store()
for _, given in ipairs(args.jobs) do
  local name, old = given.name, read_job(given.name)
  if old then
    drop_waiting_runs(name)
    delete_job(old)
  end
  local counter = redis.call('HINCRBY', meta, 'job_counter', 1)
  local job = {name = name, sequence = string.format('%010x', counter), version = tostring(counter)}
  redis.call('HSET', jobs .. 'table', name,
    table.concat({job.sequence, job.version, given.timing, given.policy, given.arguments}, '\1'))
  if next(given.state) then write_state(name, given.state) end
  if given.state.error then redis.call('ZADD', jobs .. 'failing', now, name) end
  if given.declared then redis.call('ZADD', jobs .. 'declared', now, name) end
  call_with('RPUSH', jobs .. 'history:' .. name, given.history)

  if given.pending then
    redis.call('ZADD', jobs .. 'due', given.next_turn and to_score(given.next_turn) or NEVER, job.sequence .. name)
  else
    redis.call('ZADD', jobs .. 'ended', NEVER, name)
  end
  if given.unfinished or given.next_retry then
    local run = {queue = given.queue, due = now, backs_off = given.next_retry}
    local token = open_run(job, run)
    if given.next_retry then
      redis.call('ZREM', jobs .. 'ready:' .. run.queue, token)
      send_again(token, run, given.next_retry)
    end
  else
    start_expiry(name, given.state)
  end
end
