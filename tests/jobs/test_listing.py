import pytest

from acctsched.errors import InvalidInput
from acctsched.storage import walks
from tests.support.fleets import new_scheduler
from tests.support.listings import every_item, every_page


def test_listing_jobs_of_unknown_tasks_reads_their_queues_once(redis_server):
    scheduler = new_scheduler(acctsched_redis_url=redis_server.url)
    for number in range(20):
        scheduler.schedule_every(f"job{number}", f"shop.task{number}", "1h")
    redis_server.client.hset(f"{scheduler.key_prefix}:{{s}}:jobs:routes", "shop.task7", "slow")
    store, commands = scheduler._runtime().store, []
    execute = store.client.execute_command
    store.client.execute_command = lambda *args, **named: (
        commands.append(args) or execute(*args, **named)
    )

    queues = {job.name: job.queue for job in scheduler.jobs()}

    assert (queues["job7"], queues["job8"]) == ("slow", "celery")
    assert len(commands) < 6


def names_of(scheduler, *args, **named):
    return [job.name for job in every_item(scheduler.list_jobs, *args, **named)]


@pytest.fixture
def task(scheduler):
    @scheduler.app.task(name="work", shared=False)
    def work(fails=False):
        assert not fails

    return work


@pytest.mark.parametrize("few", [100, 0])
def test_jobs_are_listed_by_state_and_name(scheduler, sim, task, monkeypatch, few):
    monkeypatch.setattr(walks, "FEW", few)
    monkeypatch.setattr(walks, "AT_ONCE", 3)
    waiting, seen_running = [f"Émail-{number}" for number in range(8)], []
    for name in [*waiting, "mail", "paused"]:
        scheduler.schedule_every(name, task, "1h")
    for name in ("bad-1", "bad-2"):
        scheduler.schedule_every(name, task, "1m", args=[True], retries=0)

    @scheduler.app.task(name="look", shared=False)
    def look():
        seen_running.extend(names_of(scheduler, "running", "once"))

    scheduler.schedule("once", look, at=sim.now)
    scheduler.pause("paused")
    sim.advance("90s")
    scheduler.job("unsaved", every="1h")(task)

    assert sorted(names_of(scheduler, limit=2)) == sorted(job.name for job in scheduler.jobs())
    assert {page.total for page in every_page(scheduler.list_jobs, limit=2)} == {14}
    assert sorted(names_of(scheduler, "failing", limit=1)) == ["bad-1", "bad-2"]
    assert scheduler.list_jobs("failing", limit=1).total == 2
    assert names_of(scheduler, "paused") == ["paused"]
    assert names_of(scheduler, "done") == seen_running == ["once"]
    assert names_of(scheduler, "running") == []
    assert sorted(names_of(scheduler, "pending", limit=3)) == ["mail", "unsaved", *waiting]
    assert names_of(scheduler, text="éMAIL", limit=3) == waiting
    assert names_of(scheduler, text=" mail", limit=1) == ["mail", *waiting]
    assert names_of(scheduler, "failing", "mail") == names_of(scheduler, text="*\ud800") == []


def test_jobs_that_run_between_pages_are_listed_once(scheduler, sim, task):
    names = [f"job-{number}" for number in range(9)]
    for name in reversed(names):
        scheduler.schedule_every(name, task, "1m")

    def later_page(**named):
        sim.advance("1m")
        return scheduler.list_jobs(**named)

    assert [job.name for job in every_item(later_page, limit=2)] == names


def test_bad_arguments_of_a_list_of_jobs_are_refused(scheduler, sim):
    with pytest.raises(InvalidInput, match="state must be 'failing' or"):
        scheduler.list_jobs("broken")
    with pytest.raises(InvalidInput, match="Start again from the first page"):
        scheduler.list_jobs(after="nonsense")
