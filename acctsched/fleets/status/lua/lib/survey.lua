-- Scripts that are run on many fleets at once also return each fleet's hash, which saves looking it up first.
-- include: fleets/fleet
-- exports: answer

local function answer(fields)
  fields.fleet, fields.now = cjson.encode(fleet), now
  return by_name(fields)
end
