"""Access to Redis: connecting, the clock, the script loader, and the list of keys and fields."""
