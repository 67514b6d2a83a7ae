"""Jobs declared in code follow the code."""

import pytest

from acctsched import AcctschedError
from tests.support.fleets import minute_of, new_scheduler


@pytest.fixture
def minutes():
    return []


@pytest.fixture
def deploy(sim, minutes):
    def deploy_with(**when):
        scheduler = new_scheduler()

        @scheduler.app.task(name="report", shared=False)
        def report():
            minutes.append(minute_of(sim.now))

        if when:
            scheduler.job("report", **when)(report)
        sim.deploy(scheduler)
        return scheduler

    return deploy_with


def test_the_decorator_gives_a_task_and_the_job_runs(scheduler, sim):
    @scheduler.job("answer", cron="*/2 * * * *")
    def answer():
        return 42

    assert (answer(), answer.delay().get(), scheduler.pending()) == (42, 42, ["answer"])
    assert [sim.tick().jobs, sim.tick().jobs] == [[], ["answer"]]


def test_restarts_leave_one_job_on_its_original_times(deploy, sim, minutes):
    for _ in range(13):
        scheduler = [deploy(every="1h") for _ in range(3)][-1]
        sim.advance("10m")
    assert (minutes, scheduler.pending()) == ([60, 120], ["report"])


def test_a_changed_definition_takes_effect_and_a_pause_survives_it(deploy, sim, minutes):
    deploy(every="1h").pause("report")
    scheduler = deploy(every="5m")
    sim.advance("7m")
    assert scheduler.describe("report").state == "paused"
    scheduler.resume("report")
    sim.advance("8m")
    assert minutes == [10, 15]


def test_a_job_that_left_the_code_is_flagged_stops_and_can_be_cancelled(deploy, sim, minutes):
    deploy(every="10m")
    scheduler = deploy()
    sim.advance("25m")
    [flagged] = scheduler.failing_jobs()
    assert (flagged.state, minutes) == ("error", [])
    assert "No worker declares it" in flagged.error
    assert scheduler.cancel("report")
    assert (scheduler.pending(), scheduler.status().jobs.failing) == ([], 0)


def test_a_cancel_holds_until_the_next_deploy(deploy, sim, minutes):
    deploy(every="2m").cancel("report")
    sim.advance("5m")
    deploy(every="2m")
    sim.advance("2m")
    assert minutes == [7]


def test_it_comes_back_when_redis_has_lost_it(deploy, sim, store, minutes):
    deploy(every="2m")
    store.client.delete(*store.client.keys(f"{store.root}*"))
    sim.advance("3m")
    assert minutes == [3]


def test_a_branch_that_is_not_deployed_stores_only_the_jobs_that_it_changes(redis_server):
    branch = new_scheduler(broker_url=redis_server.url)

    @branch.app.task(name="report", shared=False)
    def task(): ...

    for name in ("first", "second"):
        branch.job(name, cron="@daily")(task)

    assert [job.name for job in branch.jobs()] == branch.pending() == ["first", "second"]
    assert [job.name for job in branch.jobs(offset=1)] == ["second"]
    assert branch.describe("first").next_due == branch.preview("first")[0]
    assert (list(branch.failing_jobs()), redis_server.client.keys()) == ([], [])

    branch.pause("first")
    branch.schedule_every("by hand", task, every="1h")
    assert new_scheduler(broker_url=redis_server.url).pending() == ["first", "by hand"]


def test_an_error_while_planning_is_logged_and_not_called_corruption(
    deploy, sim, monkeypatch, caplog
):
    scheduler = deploy(every="1m")
    monkeypatch.setattr("acctsched.jobs.dispatch.take_turns", lambda *_, **__: 1 / 0)
    sim.tick()
    assert "could not be planned. ZeroDivisionError" in scheduler.describe("report").error
    assert "Traceback" in caplog.text


def test_bad_declarations_are_refused(scheduler):
    def plain(): ...

    async def coroutine(): ...

    scheduler.job("taken", every="1m")(plain)
    for name, when, target, message in [
        ("taken", {"every": "1m"}, plain, "declared already"),
        ("both", {"every": "1m", "cron": "@daily"}, plain, "one of"),
        ("lambda", {"every": "1m"}, lambda: None, "with def"),
        ("async", {"every": "1m"}, coroutine, "async def"),
    ]:
        with pytest.raises(AcctschedError, match=message):
            scheduler.job(name, **when)(target)


def test_a_name_that_code_gave_up_can_be_scheduled_by_hand(deploy, sim, minutes):
    deploy(every="1h")
    scheduler = deploy()
    sim.advance("5m")
    scheduler.cancel("report")
    scheduler.schedule_every("report", "report", every="2m")
    sim.advance("2m")
    assert minutes == [7]


def test_jobs_declared_in_a_loop_each_run_their_own_function(scheduler, sim):
    ran = []
    for region in ("eu", "us"):

        @scheduler.job(f"sync-{region}", every="1m")
        def sync(region=region):
            ran.append(region)

    scheduler.tick()
    sim.tick()
    assert ran == ["eu", "us"]
