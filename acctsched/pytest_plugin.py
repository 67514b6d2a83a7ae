"""Fixtures for users' tests. pytest loads this by itself, so it imports nothing until asked."""

from collections.abc import Iterator
from datetime import datetime
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from acctsched import Scheduler
    from acctsched.testing import Simulation


@pytest.fixture
def acctsched_scheduler() -> "Scheduler":
    """The bundled scheduler. Override this to return the one on your own app."""
    from acctsched import scheduler

    return scheduler


@pytest.fixture
def acctsched_start() -> datetime | None:
    """Override or parametrize this to start the clock at a datetime rather than at step 0."""
    return None


@pytest.fixture
def acctsched_sim(
    acctsched_scheduler: "Scheduler", acctsched_start: datetime | None
) -> Iterator["Simulation"]:
    """An empty simulation of the scheduler, with no server."""
    from acctsched.testing import simulate

    with simulate(acctsched_scheduler, acctsched_start) as simulation:
        yield simulation
