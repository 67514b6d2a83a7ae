-- args: fleet, space, holder
-- Returns 1, or nil if the lease is lost. Once it has run out, edits may have come in.
-- include: fleet

if fleet.copier ~= args.holder or not is_being_copied() then return false end
set_field('copier_until', now + args.lease)
return 1
