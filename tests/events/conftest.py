import pytest


@pytest.fixture
def heard(scheduler):
    """`heard(kind, ...)` declares a listener, and returns the list that it appends to."""

    def listen(*kinds, **options):
        events = []
        for kind in kinds:
            scheduler.on(kind, **options)(events.append)
        return events

    return listen
