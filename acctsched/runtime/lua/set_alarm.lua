-- args: at, exactly (book it even if an earlier alarm is coming)
-- Returns the alarm to send, or nil.
-- include: runtime/alarms
return book_alarm(args.at, args.exactly)
