-- args: fleet, namespace, holder
-- Returns 1, or nil if the lease is lost. An expired lease is not renewed, as edits may have come in since.
-- include: fleets/fleet

if not holds_role('copier', args.holder) then return false end
lease_to('copier', args.holder)
set_field('progress', now)
return 1
