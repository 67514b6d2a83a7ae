-- args: fleet
-- Answers with new, stale, judged and {time, thousandths of an account} pairs.
-- include: survey
-- include: ages

local POINTS = 200

local new, ages = slot_ages()
local stale, judged = count_stale(ages)

-- Evenly spaced ranks, from the oldest, stand for the accounts that have a time of their own.
local never = redis.call('ZCOUNT', space .. 'aged', '-inf', '(0')
local own = redis.call('ZCARD', space .. 'aged') - never
local points = math.min(own, POINTS)
for point = 0, points - 1 do
  local rank = never + math.floor(point * own / points)
  append(ages, {tonumber(redis.call('ZRANGE', space .. 'aged', rank, rank, 'WITHSCORES')[2]), own / points})
end
for _, each in ipairs(ages) do each[2] = math.ceil(each[2] * 1000) end
return answer(math.floor(new + 0.5), stale, judged, ages)
