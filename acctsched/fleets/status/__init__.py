"""Reading a fleet's state: counts, freshness, causes of failure and running batches."""
