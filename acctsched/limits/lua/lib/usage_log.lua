-- A usage log has what was taken in the last window of a rate or a cap, so that the limit holds in any sliding
-- window. Takes that are close in time share an entry, dated by the latest, which keeps a log to about 200
-- entries. Its text is "total,at,cost;" for the newest entry, and then "at,cost;" for the others, oldest first.
-- include: storage/store
-- exports: usage_log

local ENTRIES_PER_WINDOW, SHORT_BYTES, ROUNDING_ERROR = 200, 1000, 1e-6
local ENTRY = '([^,;]+),([^;]+);'
local FIRST_ENTRY = '^' .. ENTRY .. '()'

local usage_log = {}

-- Whole numbers are several times quicker to write as such.
local function format_of(cost) return cost % 1 == 0 and '%d' or '%.14g' end

-- Reads a log, without the entries that have left its window. `limit` is {most, length, margin}.
function usage_log.load(text, limit)
  local total, last_at, last_cost, from = string.match(text or '', '^([^,]+),([^,]+),([^;]+);()')
  total, last_at = tonumber(total or ''), tonumber(last_at or '')
  if not (total and last_at) or last_at + limit.length <= now then return {limit = limit, total = 0, earlier = ''} end
  if last_at > now + limit.margin + MAX_STEPS_BACK * args.tick + 60000 then
    -- These takes were dated by a wrong clock, and would otherwise count until it is reached.
    return {limit = limit, total = total, last_at = now, last_cost = total, earlier = '', is_redated = true}
  end
  while true do
    local at, cost, following = string.match(text, FIRST_ENTRY, from)
    if not at or at + limit.length > now then break end
    total, from = total - cost, following
  end
  return {limit = limit, total = total, last_at = last_at, last_cost = tonumber(last_cost), earlier = string.sub(text, from)}
end

function usage_log.dump(log)
  if not log.last_at then return '' end
  return string.format(format_of(log.total) .. ',%d,' .. format_of(log.last_cost) .. ';', log.total, log.last_at, log.last_cost) .. log.earlier
end

-- Returns the first instant at which `cost` more fits, or 0 if it fits now. A cost above the limit stands for
--   several takes, in as many windows as they need.
function usage_log.room_at(log, cost)
  local limit = log.limit
  local excess = log.total + cost - limit.most
  if excess <= ROUNDING_ERROR then return 0 end
  if cost > limit.most then
    local windows = math.ceil(cost / limit.most) - 1
    return math.max(now, usage_log.room_at(log, cost - windows * limit.most)) + windows * (limit.length + limit.margin)
  end
  for at, taken in string.gmatch(log.earlier, ENTRY) do
    excess = excess - taken
    if excess <= ROUNDING_ERROR then return at + limit.length end
  end
  return log.last_at + limit.length
end

function usage_log.add(log, at, cost)
  at = math.max(math.floor(at), log.last_at or 0)
  local span = log.limit.length / ENTRIES_PER_WINDOW
  if log.last_at and math.floor(log.last_at / span) ~= math.floor(at / span) then
    log.earlier, log.last_cost = log.earlier .. string.format('%d,' .. format_of(log.last_cost) .. ';', log.last_at, log.last_cost), 0
  end
  log.total, log.last_at, log.last_cost = log.total + cost, at, (log.last_cost or 0) + cost
end

-- Returns whether it is quick to change an entry that is not the newest.
function usage_log.is_short(log) return #log.earlier < SHORT_BYTES end

-- Like `add`, but a take that is earlier than the newest entry keeps its own date. That takes longer.
function usage_log.insert(log, at, cost)
  at = math.floor(at)
  local span = log.limit.length / ENTRIES_PER_WINDOW
  local cell = math.floor(at / span)
  if cell >= math.floor((log.last_at or 0) / span) then return usage_log.add(log, at, cost) end
  log.total = log.total + cost
  local head, tail = log.earlier, ''
  for first, dated, taken, following in string.gmatch(log.earlier, '()' .. ENTRY .. '()') do
    local its_cell = math.floor(dated / span)
    if its_cell >= cell then
      head, tail = string.sub(log.earlier, 1, first - 1), string.sub(log.earlier, its_cell == cell and following or first)
      if its_cell == cell then at, cost = math.max(at, dated), cost + taken end
      break
    end
  end
  log.earlier = head .. string.format('%d,' .. format_of(cost) .. ';', at, cost) .. tail
end

-- Makes the entry before the newest the newest.
local function drop_newest(log)
  local head, at, cost = string.match(';' .. log.earlier, '^(.*;)' .. ENTRY .. '$')
  log.earlier, log.last_at, log.last_cost = string.sub(head or '', 2), tonumber(at or ''), tonumber(cost or '')
end

-- Undoes an `add` or an `insert`. It must never take from an entry that is later than the one which was added to.
function usage_log.remove(log, at, cost)
  at = math.floor(at)
  if not log.last_at or at + log.limit.length <= now or at > log.last_at then return end
  for first, dated, taken, following in string.gmatch(log.earlier, '()' .. ENTRY .. '()') do
    if tonumber(dated) >= at then
      cost = math.min(cost, tonumber(taken))
      log.total = log.total - cost
      local rest = taken - cost > ROUNDING_ERROR and string.format('%s,%.14g;', dated, taken - cost) or ''
      log.earlier = string.sub(log.earlier, 1, first - 1) .. rest .. string.sub(log.earlier, following)
      return
    end
  end
  cost = math.min(cost, log.last_cost)
  log.total, log.last_cost = log.total - cost, log.last_cost - cost
  if log.last_cost <= ROUNDING_ERROR then drop_newest(log) end
end
