import time


def wait_for(condition, what, seconds=30):
    """Return the first truthy result of `condition()`, or fail naming `what`."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {seconds} s for {what}")
        time.sleep(0.02)
    return result
