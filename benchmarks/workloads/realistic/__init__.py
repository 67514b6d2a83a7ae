"""One piece of work in each contender: fetch an account's changes since its cursor, over HTTP."""
