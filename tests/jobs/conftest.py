import pytest

from tests.support.jobs import Work


@pytest.fixture
def work(scheduler, sim):
    return Work(scheduler, sim)
