"""What becomes of a run that fails, is lost, is repeated or outlives its job."""

import sys
import time
from datetime import timedelta

import pytest
from celery.exceptions import Ignore

from acctsched import current_run
from acctsched.control.tick import run_tick
from acctsched.runtime.outbox import hand_back_outbox
from tests.support.fleets import minute_of
from tests.support.jobs import raise_error

pytestmark = pytest.mark.usefixtures("sending")


def truncate(store, name, length):
    table = f"{store.root}jobs:table"
    store.client.hset(table, name, store.client.hget(table, name)[:length])


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("raises", "ValueError: disk full"),
        ("exits", "SystemExit: 1"),
        ("hangs", "Timed out after 100ms."),
        ("deleted", "No worker has a task named 'deleted'"),
        (5, "corrupt"),
        (30, "corrupt"),
        (-3, "corrupt"),
    ],
)
def test_a_broken_job_is_flagged_and_the_others_run(scheduler, sim, store, work, fault, reason):
    work.acts.update(raises=raise_error, exits=lambda: sys.exit(1), hangs=lambda: time.sleep(30))
    task = "deleted" if fault == "deleted" else work.task
    scheduler.schedule("first", task, at_step=1, args=[str(fault)], timeout="100ms")
    scheduler.schedule("second", work.task, at_step=1, args=["second"])
    if isinstance(fault, int):
        truncate(store, "first", fault)
    sim.tick()
    scheduler.schedule("immediate", work.task, at_step=0, args=["immediate"])
    sim.advance("0s")

    assert work.labels[-2:] == ["second", "immediate"]
    [flagged] = scheduler.failing_jobs()
    assert (flagged.name, flagged.state) == ("first", "error")
    assert reason in flagged.error
    assert scheduler.cancel("first")
    assert scheduler.status().jobs.failing == 0


def test_a_recurring_job_that_fails_stays_pending_and_recovers(scheduler, sim, work):
    work.acts[""] = raise_error
    scheduler.schedule_every("job", work.task, steps=1)
    sim.tick()
    assert (scheduler.describe("job").state, scheduler.pending()) == ("error", ["job"])
    work.acts.clear()
    sim.tick()
    described = scheduler.describe("job")
    assert (described.state, described.error) == ("pending", None)
    assert [(run.state, run.error) for run in described.history] == [
        ("done", None),
        ("error", "ValueError: disk full"),
    ]
    sim.advance("30m")
    assert len(scheduler.describe("job").history) == 20


def test_a_lost_message_is_sent_again_and_a_repeated_one_dropped(scheduler, sim, work):
    scheduler.schedule_every("job", work.task, every="5m")
    sim.skip("5m")
    assert run_tick(scheduler._runtime()).jobs == ["job"]
    [lost] = sim._host.messages
    sim.skip("1s")
    sim.advance("2m")
    sim._host.messages.extend([lost, lost])
    sim.advance("3m")
    assert work.minutes() == [6, 10]


def test_a_run_whose_first_resend_is_lost_too_waits_only_one_more_lease(scheduler, sim, work):
    scheduler.schedule("job", work.task, at_step=1)
    for wait in ("1m", "30s", "30s"):
        sim.skip(wait)
        run_tick(scheduler._runtime())
    sim.advance("1s")
    assert work.minutes() == [2]


def test_resends_do_not_grow_rarer_while_the_tasks_other_messages_arrive(scheduler, sim, work):
    scheduler.schedule("unlucky", work.task, at_step=1, args=["unlucky"], batch=False)
    sim.skip("30s")
    for number in range(5):
        sim.skip("30s")
        run_tick(scheduler._runtime())
        sim._host.messages.clear()
        scheduler.schedule(f"other {number}", work.task, at=sim.now, args=["other"], batch=False)
        sim.advance("0s")
    sim.skip("30s")
    sim.advance("1s")
    run_tick(scheduler._runtime())
    sim.advance("1s")
    assert work.labels == ["other"] * 5 + ["unlucky"]


def test_a_broker_that_fails_loses_nothing(scheduler, sim, work, monkeypatch):
    scheduler.schedule("job", work.task, at_step=1)
    with monkeypatch.context() as broken:
        broken.setattr(sim._host, "send_runs", lambda sent: {m.ref: OSError() for m in sent})
        sim.tick()
        hand_back_outbox.flush(10)
    sim.advance("3m")
    assert work.minutes() == [2]


@pytest.mark.parametrize("edit", ["cancel", "replace"])
def test_the_end_of_a_run_changes_nothing_after_an_edit(scheduler, sim, work, edit):
    def edit_and_fail():
        if edit == "cancel":
            scheduler.cancel("job")
        else:
            scheduler.schedule("job", work.task, at_step=9, args=["new"])
        raise_error()

    work.acts["old"] = edit_and_fail
    scheduler.schedule_every("job", work.task, steps=1, args=["old"], retries=2)
    sim.advance("5m")
    assert work.labels == ["old"]
    states = [(job.state, job.error, job.history) for job in scheduler.jobs()]
    assert states == ([] if edit == "cancel" else [("pending", None, [])])


def test_a_one_off_that_schedules_itself_waits_for_its_own_end(scheduler, sim, work):
    def schedule_again():
        scheduler.schedule("job", work.task, at_step=0, args=["second"])
        scheduler.tick()
        work.runs.append(("first ended", 1))

    work.acts["first"] = schedule_again
    scheduler.schedule("job", work.task, at_step=1, args=["first"])
    sim.tick()
    assert work.labels == ["first", "first ended", "second"]


@pytest.mark.parametrize(("edit", "labels"), [("cancel", []), ("pause", []), ("replace", ["new"])])
def test_a_message_already_in_the_broker_obeys_a_later_edit(scheduler, sim, work, edit, labels):
    scheduler.schedule_every("job", work.task, every="10m", args=["old"])
    sim.skip("10m")
    run_tick(scheduler._runtime())
    if edit == "replace":
        scheduler.schedule_every("job", work.task, every="10m", args=["new"])
    else:
        getattr(scheduler, edit)("job")
    sim.advance("5m")
    assert work.labels == labels


@pytest.mark.parametrize("throw", [True, False])
def test_celerys_own_retry_keeps_the_run_open(scheduler, sim, throw):
    tries = []

    @scheduler.app.task(bind=True, shared=False)
    def flaky(task, note):
        tries.append((note, task.request.retries, scheduler.step))
        if task.request.retries < 2:
            return task.retry(args=["again"], countdown=120, throw=throw)
        return None

    scheduler.schedule_every("job", flaky, every="3m", args=["first"])
    sim.advance("6m")
    assert scheduler.describe("job").state == "running"
    sim.advance("2m")
    assert tries == [("first", 0, 3), ("again", 1, 5), ("again", 2, 7)]
    described = scheduler.describe("job")
    assert (described.state, described.skipped, len(described.history)) == ("pending", 1, 1)


def test_autoretry_that_runs_out_is_an_error(scheduler, sim):
    @scheduler.app.task(
        autoretry_for=[ValueError], max_retries=1, default_retry_delay=5, shared=False
    )
    def hopeless():
        raise_error()

    name = scheduler.call_soon(hopeless)
    sim.tick()
    assert scheduler.describe(name).error == "ValueError: disk full"


def test_ignore_is_not_an_error(scheduler, sim, work):
    def ignore():
        raise Ignore

    work.acts[""] = ignore
    scheduler.schedule("job", work.task, at_step=1)
    sim.tick()
    assert scheduler.describe("job").state == "done"


def test_a_task_called_any_other_way_is_left_alone(scheduler, sim, work):
    work.acts["job"] = lambda: (work.task("direct"), work.task.run("run"), work.task.delay("delay"))
    scheduler.schedule("job", work.task, at_step=1, args=["job"])
    sim.tick()
    assert work.labels == ["job", "direct", "run", "delay"]
    assert scheduler.describe("job").state == "done"


def test_an_untracked_job_is_done_once_it_is_sent(scheduler, sim):
    scheduler.schedule("job", "other.codebase", at_step=1, track=False)
    sim.tick()
    described = scheduler.describe("job")
    assert (described.state, [run.state for run in described.history]) == ("done", ["sent"])


def test_a_message_that_another_codebase_took_is_not_sent_again_and_again(scheduler, sim):
    scheduler.schedule("job", "other.codebase", at_step=1)
    for _ in range(3):
        sim.skip("1m")
        run_tick(scheduler._runtime())
    assert not sim._host.messages
    described = scheduler.describe("job")
    assert described.state == "error"
    assert "track=False" in described.error


def test_a_task_that_fails_before_its_body_is_flagged(scheduler, sim, work):
    class Tenant(scheduler.app.Task):
        def before_start(self, *_):
            raise_error()

    @scheduler.app.task(base=Tenant, shared=False)
    def task(): ...

    scheduler.schedule("job", task, at_step=1)
    sim.tick()
    described = scheduler.describe("job")
    assert (described.state, described.error) == ("error", "ValueError: disk full")


def test_a_cron_that_cannot_be_read_stops_no_other_job_and_heals(scheduler, sim, store, work):
    scheduler.schedule_cron("cron", work.task, "*/5 * * * *", args=["cron"])
    scheduler.schedule("once", work.task, at_step=5, args=["once"])
    table = f"{store.root}jobs:table"
    intact = store.client.hget(table, "cron")
    store.client.hset(table, "cron", intact.replace("* * * *", "* * *"))
    sim.advance("6m")
    assert (work.labels, scheduler.describe("cron").state) == (["once"], "error")
    store.client.hset(table, "cron", intact)
    sim.advance("4m")
    assert work.minutes("cron") == [7, 10]


def test_a_corrupt_run_does_not_end_its_series(scheduler, sim, store, work):
    scheduler.schedule_every("job", work.task, every="2m")
    sim.skip("2m")
    run_tick(scheduler._runtime())
    runs = f"{store.root}jobs:runs"
    store.client.hset(runs, store.client.hkeys(runs)[0], '{"na')
    sim.advance("4m")
    assert (work.minutes(), store.client.exists(runs)) == ([4, 6], 0)


def test_a_later_call_is_booked_once_however_many_come_before_it(scheduler, sim, work):
    scheduler.call_later(14, work.task)
    for _ in range(5):
        scheduler.call_soon(work.task)
        sim.advance("1s")
    assert len(sim._host.timers) == 1


def test_few_runs_wait_in_the_broker_until_they_prove_quick(scheduler, sim, work):
    for each in range(40):
        scheduler.schedule(f"job-{each}", work.task, at_step=1, batch=False)
    sim.skip("1m")
    assert len(run_tick(scheduler._runtime()).jobs) == 40
    assert len(sim._host.messages) == 3


def test_a_job_that_updates_its_own_arguments_and_fails_keeps_its_error(scheduler, sim, work):
    def update_and_fail():
        scheduler.schedule_every("job", work.task, every="2m", args=["new"])
        raise_error()

    work.acts["old"] = update_and_fail
    scheduler.schedule_every("job", work.task, every="2m", args=["old"])
    sim.advance("3m")
    described = scheduler.describe("job")
    assert (described.error, len(described.history)) == ("ValueError: disk full", 1)
    sim.advance("1m")
    assert work.runs == [("old", 2), ("new", 4)]


def test_a_task_that_sends_its_own_next_page_gets_them_all(scheduler, sim):
    pages = []

    @scheduler.app.task(bind=True, shared=False)
    def by_signature(task, page):
        pages.append(page)
        if page < 2:
            task.signature_from_request(args=[page + 1]).apply_async()
        elif page == 2:
            task.apply_async([3], headers=task.request.headers)

    scheduler.schedule("job", by_signature, at_step=1, args=[0])
    sim.tick()
    assert (pages, len(scheduler.describe("job").history)) == ([0, 1, 2, 3], 1)


def test_a_failure_keeps_its_masked_traceback_until_the_next_success(scheduler, sim, work):
    def fail():
        raise ValueError("password=" + "hunter" + "22")

    work.acts[""] = fail
    scheduler.schedule_every("job", work.task, steps=1)
    sim.tick()
    traceback = scheduler.describe("job").traceback
    assert "in fail" in traceback
    assert "hunter22" not in traceback
    assert "job_tasks" not in traceback
    work.acts.clear()
    sim.tick()
    assert scheduler.describe("job").traceback is None


def test_a_task_can_ask_which_run_it_is_making(scheduler, sim, work):
    seen = []

    def note_and_fail_once():
        run = current_run()
        seen.append((run.name, run.scheduled_for and minute_of(run.scheduled_for), run.attempt))
        if len(seen) == 1:
            raise_error()

    work.acts[""] = note_and_fail_once
    scheduler.schedule_every("job", work.task, every="5m", retries=1, missed="all")
    sim.advance("7m")
    sim.skip("10m")
    sim.tick()
    scheduler.run_now("job")
    sim.advance("1s")
    assert seen == [("job", 5, 1), ("job", 5, 2), ("job", 10, 1), ("job", 15, 1), ("job", None, 1)]
    assert current_run() is None


@pytest.mark.parametrize("overlap", ["allow", "skip"])
def test_turns_that_expire_in_the_broker_are_skipped(scheduler, sim, work, overlap):
    scheduler.schedule_every("job", work.task, every="1m", overlap=overlap, options={"expires": 50})
    waiting = []
    for _ in range(11):
        sim.skip("1m")
        run_tick(scheduler._runtime())
        waiting += sim._host.messages
    assert list(scheduler.waiting_queues().items()) == [("celery", sim.now - timedelta(minutes=10))]
    sim._host.messages.extend(waiting)
    sim.advance("1s")
    described = scheduler.describe("job")
    assert work.minutes() == [11]
    assert (described.runs, described.skipped, described.error) == (1, 10, None)


def test_a_one_off_that_expires_is_an_error(scheduler, sim, work):
    scheduler.schedule("job", work.task, at_step=1, options={"expires": 10})
    sim.skip("1m")
    run_tick(scheduler._runtime())
    sim.skip("1s")
    sim.advance("3m")
    assert work.runs == []
    assert "expired" in scheduler.describe("job").error
