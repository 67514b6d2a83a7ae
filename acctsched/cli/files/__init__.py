"""Reading account ids from the files that users have."""
