"""Limits on the size and length of a batch."""

import math

# No call starts later than this after its batch was claimed. That one limit bounds how much a
# crash repeats, how soon a removal or pause takes hold, and how quickly a worker stops.
BATCH_SECONDS = 1.0
# This long after its claim a batch reports, and calls still running are leased one by one.
REPORT_SECONDS = 1.2
# An account whose call takes longer than this to fail is called from the slow due set instead of in
# sweeps, so that it holds up no healthy account.
SLOW_SECONDS = 1.0
MAX_BATCH = 10_000

# These keep the script that stores a batch's outcomes within a few milliseconds.
MAX_FAILURES = 400
MAX_NEXT_IN = 800
MAX_CURSORS = 2000
MAX_CURSOR_BYTES = 1_000_000
MAX_AT_ONCE = 200


def next_batch_size(size: int, calls: int, seconds: float) -> int:
    """Aim for half of BATCH_SECONDS. Grow at most eightfold, as a few quick calls prove little."""
    if not calls:
        return size
    fitting = int(calls * BATCH_SECONDS / 2 / max(seconds, 1e-6))
    return max(1, min(fitting, max(size, 8 * calls), MAX_BATCH))


def batch_limit(cursors: int, cursor_bytes: int) -> int:
    """The most accounts for a batch, given the cursors that the last one read or wrote."""
    if not cursors:
        return MAX_BATCH
    return max(1, min(MAX_CURSORS, MAX_CURSOR_BYTES * cursors // max(cursor_bytes, 1)))


def list_size(bulk: int, failures: int, retries: int) -> int:
    """Shrink a bulk list with each failure (100, 10, 1), until a retry finds the bad id."""
    return math.ceil(round(math.pow(bulk, max(0, 1 - failures / max(retries, 1))), 6))
