-- For scripts that are run on many fleets at once, with no look-up before them.
-- include: fleets/fleet

local function answer(...) return {cjson.encode(fleet), now, ...} end
