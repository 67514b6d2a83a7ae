-- A quota's limits, and its calls in flight. Each function takes the quota from `open_quota`.
-- include: storage/leases
-- schema: QUOTA_FIELDS
-- exports: open_quota, limit_of, margin_of, spacing_of, read_in_flight

local function open_quota(name)
  local quota = open_hash(root.quota .. name, QUOTA_FIELDS)
  quota.in_flight_key = root.in_flight .. name
  return quota
end

-- An operator's override outranks the limit in the code. Zero means no limit.
local function limit_of(quota, name) return tonumber(quota.fields['set_' .. name] or quota.fields[name] or 0) end

-- No call starts exactly on time, so calls are spread over this many milliseconds more than the window.
local function margin_of(quota) return math.max(25, limit_of(quota, 'window') / 200) end

-- Returns the milliseconds between two calls, or 0 if the quota has no rate.
local function spacing_of(quota)
  local calls = limit_of(quota, 'calls')
  return calls > 0 and (limit_of(quota, 'window') + margin_of(quota)) / calls or 0
end

-- Returns the calls in flight in all, by holder, and the holders whose deadline `counts` rejects.
local function read_in_flight(quota, counts)
  local total, by_holder, expired = 0, {}, {}
  for holder, value in pairs(read_hash(quota.in_flight_key)) do
    local count, deadline = string.match(value, '^(%d+),(%d+)$')
    if counts(tonumber(deadline or 0)) then
      total, by_holder[holder] = total + count, tonumber(count)
    else
      append(expired, holder)
    end
  end
  return total, by_holder, expired
end
