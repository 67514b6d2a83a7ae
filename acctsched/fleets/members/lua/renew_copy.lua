-- args: fleet, space, holder
-- Returns 1, or nil if the lease is lost. Once it has run out, edits may have come in.
-- include: fleets/fleet

if fleet.copier ~= args.holder or not is_leased('copier') then return false end
lease_to('copier', args.holder)
set_field('progress', now)
return 1
