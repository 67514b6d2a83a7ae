"""Everything that reads or writes Redis. Each state change is one script in lua/."""
