-- Keeps a sync in progress from undoing an add or a removal that came after it began.
-- args: fleet, tokens
-- include: fleets/fleet
if is_leased('syncer') then call_in_chunks('SADD', touched, args.tokens) end
