-- The order in which Redis keeps members of the same score.
-- exports: sorts_before

-- Compares by bytes, as BYLEX does. Lua's own < follows the server's locale.
local function sorts_before(a, b)
  for i = 1, math.min(#a, #b) do
    local x, y = string.byte(a, i), string.byte(b, i)
    if x ~= y then return x < y end
  end
  return #a < #b
end
