"""A sample fleet, and what the demo measures and shows of it."""
