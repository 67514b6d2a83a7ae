-- An export reads the log of moves to find the accounts that changed their fleet or schedule while it ran.
-- include: storage/store
-- exports: log_move

local MOST_LOGGED, LIFETIME = 100000, 86400000

local function log_move(source, target, tokens)
  if not tokens[1] then return end
  local moved = redis.call('HINCRBY', meta, META.moved, #tokens)
  redis.call('ZADD', root.moves, moved, cjson.encode({moved, source, target, tokens}))
  redis.call('ZREMRANGEBYSCORE', root.moves, '-inf', moved - MOST_LOGGED)
  redis.call('PEXPIRE', root.moves, LIFETIME)
end
