"""Python's `@contextmanager` assigns to an exception that passes through it, which these refuse."""

from dataclasses import dataclass

from opentelemetry.sdk.trace import TracerProvider

from acctsched.runtime.tracing import spans


@dataclass(frozen=True)
class ApiError(Exception):
    status: int


def refuse(*_):
    raise ApiError(503)


def test_a_traced_call_keeps_its_error(recorded, sim, monkeypatch):
    monkeypatch.setattr(spans, "find_provider", TracerProvider)
    shop = recorded([1], act=refuse)
    sim.tick()
    assert shop.fleet.describe(1).error == "ApiError: 503"


def test_a_job_and_a_listener_keep_their_errors(scheduler, sim):
    scheduler.job("report", every="1m")(refuse)
    scheduler.on("job_failed")(refuse)
    sim.advance("2m")
    assert [job.error for job in scheduler.failing_jobs()] == ["ApiError: 503"] * 2
