"""Which accounts a fleet has: how their ids are stored, and how that set is changed."""
