"""Reading other schedulers' entries, and storing them as jobs that mean the same."""
