-- args: at, exactly (no earlier alarm would book it again)
-- Returns the alarm to send, if any.
-- include: alarm
return book_alarm(args.at, args.exactly)
