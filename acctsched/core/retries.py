"""The backoff that failed accounts and failed jobs share."""


def retry_step(failures: int, retries: int, step: int, regular_turn: int | None) -> int | None:
    """Return the step of the next try: 1, 2, 4... steps on. None leaves it to the regular turn."""
    if failures > retries:
        return None
    retry = step + (1 << min(failures - 1, 20))
    return retry if regular_turn is None or retry < regular_turn else None
