-- args: fleet, space, histories
-- include: transfer
write_histories(args.histories)
