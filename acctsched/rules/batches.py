"""How large and how long a batch is."""

# No call starts later than this after its batch was claimed. That one limit bounds how much a
# crash repeats, how soon a removal or pause takes hold, and how quickly a worker stops.
BATCH_SECONDS = 1.0
MAX_BATCH = 10_000
# Keeps the script that stores a batch's failures within a few milliseconds.
MAX_FAILURES = 400


def next_batch_size(size: int, calls: int, seconds: float) -> int:
    """Aim for half of a batch's time. Grow by steps, as a few quick calls prove little."""
    if not calls:
        return size
    fitting = int(calls * BATCH_SECONDS / 2 / max(seconds, 1e-6))
    return max(1, min(fitting, max(size, 8 * calls), MAX_BATCH))
