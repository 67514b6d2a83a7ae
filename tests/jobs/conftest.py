import pytest

from tests.support.jobs import Work, batch_from


@pytest.fixture(params=["own messages", "batches"])
def sending(request, monkeypatch):
    """Each test of a job's work runs both ways."""
    if request.param == "batches":
        batch_from(monkeypatch, 1)


@pytest.fixture
def work(sending, scheduler, sim):
    return Work(scheduler, sim)
