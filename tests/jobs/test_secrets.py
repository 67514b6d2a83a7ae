"""Secrets in what is logged of a failure, and in what an older release stored."""

import logging
import traceback

import pytest

from acctsched import Park
from acctsched.core.secrets import _safe_part

KEY = "FAKE0x9Qz7Lk2Vb8" + "Nw4Rt6Yp1Hd3Mc5J"


class ProviderError(ConnectionError):
    def __init__(self, status, *, body):
        super().__init__(f"{status} {body}")


def leak(*_):
    try:
        raise KeyError(KEY)
    except KeyError as error:
        raise ProviderError(401, body=f"refused {KEY}") from error


def all_that_a_handler_could_print(records):
    texts = [logging.Formatter().format(record) + repr(vars(record)) for record in records]
    errors = [record.exc_info for record in records if record.exc_info]
    return "".join(texts + ["".join(traceback.format_exception(*each)) for each in errors])


def test_a_handlers_log_record_has_the_class_and_frames_but_no_secret(recorded, sim, caplog):
    recorded([1], act=leak)
    sim.tick()
    assert KEY not in all_that_a_handler_could_print(caplog.records)
    [(kind, error, frames)] = [record.exc_info for record in caplog.records]
    assert (kind.__name__, str(error)) == ("ProviderError", "401 refused ***")
    assert traceback.extract_tb(frames)[-1].name == "leak"


@pytest.mark.parametrize("kind", ["job", "source"])
def test_celery_logs_a_failure_without_its_secret(scheduler, recorded, sim, caplog, kind):
    if kind == "job":
        scheduler.job("leaky", every="1m")(leak)
    else:
        recorded().fleet.source("1m")(leak)
    scheduler.tick()
    sim.tick()
    printed = all_that_a_handler_could_print(caplog.records)
    assert "Error: 401 refused ***" in printed
    assert KEY not in printed


def test_the_apps_other_tasks_are_logged_as_they_are(scheduler, caplog):
    scheduler.app.task(name="own", shared=False)(leak).apply()
    assert KEY in caplog.text


def test_an_error_that_was_stored_unmasked_is_masked_when_read(scheduler, sim, monkeypatch):
    monkeypatch.setattr("acctsched.jobs.run.describe_error", str)
    scheduler.job("leaky", every="1m")(leak)
    scheduler.tick()
    sim.tick()
    job = scheduler.describe("leaky")
    assert [job.error, job.history[0].error] == ["401 refused ***"] * 2


def test_a_fleets_texts_that_were_stored_unmasked_are_masked_when_read(
    scheduler, recorded, sim, monkeypatch
):
    def act(account):
        if account.id == 2:
            raise Park(f"refused {KEY}")
        leak()

    with monkeypatch.context() as unmasked:
        unmasked.setattr("acctsched.core.secrets._mask", lambda text, *_: text)
        fleet = recorded([1, 2], every="1m", act=act).fleet
        fleet.source("1m")(leak)
        scheduler.tick()
        sim.tick()
        fleet.pause(reason=f"refused {KEY}")
    _safe_part.cache_clear()
    shown = repr([fleet.describe(1), fleet.describe(2), fleet.causes(), fleet.status()])
    assert KEY not in shown
    assert shown.count("refused ***") >= 7
