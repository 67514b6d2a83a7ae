from datetime import timedelta
from types import SimpleNamespace

import pytest

import acctsched
from acctsched.testing import simulate
from tests.docs.manual import code_blocks
from tests.support.deployment import Deployment

CODE = "".join(code_blocks("docs/howto/jobs.md"))


@pytest.fixture
def page(scheduler, monkeypatch):
    monkeypatch.setitem(vars(acctsched), "scheduler", scheduler)
    # A shared task would be added to the apps of all later tests.
    app = SimpleNamespace(task=scheduler.app.task(shared=False))
    monkeypatch.setitem(vars(acctsched), "app", app)
    names = {"__name__": "shop"}
    exec(CODE, names)
    return SimpleNamespace(**names)


@pytest.fixture
def sim(page):
    with simulate(page.scheduler) as simulation:
        yield simulation


def test_the_pages_module_is_imported_with_no_redis(tmp_path):
    project = Deployment(tmp_path, "memory://", tick="60s")
    project.write("shop", CODE)

    imported = project.run("-c", "import shop")
    scheduled = project.run("-c", "import shop; shop.welcome(1)")

    assert imported.returncode == 0, imported.stderr
    assert "Redis" in scheduled.stderr


def test_each_one_off_email_is_sent_at_its_time(page, sim, capsys):
    page.start_trial(1, sim.now + timedelta(hours=1))
    page.welcome(2)
    page.start_trials({3: sim.now + timedelta(hours=3)})

    for expected in ("sending trial to 1", "sending welcome to 2", "sending trial to 3"):
        sim.advance("1h")
        lines = capsys.readouterr().out.splitlines()
        assert [line for line in lines if line.startswith("sending")] == [expected]


def test_the_recurring_jobs_are_stored_replaced_and_cancelled(page, sim):
    page.subscribe_to_tips(1)
    page.start_billing()
    page.set_digest_hour(1, 8, "UTC")
    page.set_digest_hour(1, 9, "UTC")

    assert page.scheduler.preview("tips-1", 1) == [sim.now + timedelta(days=3)]
    assert page.scheduler.preview("billing", 1) == [sim.now + timedelta(days=31)]
    assert page.scheduler.preview("digest-1", 1) == [sim.now + timedelta(hours=9)]
    page.unsubscribe_from_digest(1)
    assert "digest-1" not in page.scheduler.pending()


def test_an_outage_skips_the_greeting_and_catches_up_on_the_totals(page, sim):
    sim.skip("8h30m")
    sim.tick()

    assert page.scheduler.describe("good-morning").runs == 0
    assert [run.state for run in page.scheduler.describe("hourly-totals").history] == ["done"] * 8
