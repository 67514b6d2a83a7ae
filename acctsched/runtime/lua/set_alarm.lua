-- args: at, exactly (no earlier alarm would book it again)
-- Returns the alarm to send, if any.
-- include: runtime/alarms
return book_alarm(args.at, args.exactly)
