-- args: fleet, namespace
-- Returns {spans (of the scores that are stale in ns.by_age), last_turn (that is stale in ns.next_in_turns)}.
-- include: fleets/ages

local spans, last_turn = stale_scores()
return by_name({spans = spans, last_turn = last_turn})
