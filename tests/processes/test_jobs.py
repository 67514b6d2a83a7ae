"""Jobs on real workers."""

import contextlib
import json
import time
from itertools import pairwise

import psutil
import pytest

from tests.support.shops import scheduler_of
from tests.support.waiting import wait_for

TASKS = """
    import os, signal, time
    from acctsched import app, scheduler
    from ledger import note

    @app.task(name="work")
    def work(label, seconds=0):
        note(label=label, event="start")
        time.sleep(seconds)
        note(label=label, event="end")

    @app.task(name="count")
    def count(label, n, delay):
        note(label=f"{label} {n}")
        if n != {"down": 1, "up": 4}[label]:
            scheduler.call_later(delay, count, label, n + (1 if label == "up" else -1), delay)

    @app.task(name="raises")
    def raises():
        raise ValueError("disk full")

    @app.task(name="kills")
    def kills():
        note(label="kills")
        os.kill(os.getpid(), signal.SIGKILL)

    @app.task(name="stubborn", time_limit=0.3)
    def stubborn():
        note(label="stubborn")
        while True:
            try:
                time.sleep(60)
            except BaseException:
                pass

    @app.task(name="freezes")
    def freezes():
        import ctypes
        note(label="freezes")
        ctypes.PyDLL(None).sleep(60)

    @app.task(name="soft", soft_time_limit=0.3)
    def soft():
        time.sleep(60)

    @app.task(name="flaky", bind=True, queue="other", priority=3)
    def flaky(task):
        info = task.request.delivery_info
        note(label="flaky", queue=info["routing_key"], priority=info["priority"])
        if task.request.retries < 2:
            raise task.retry(countdown=0.2 * task.request.retries)

    @scheduler.fleet("shop", every=scheduler.settings.tick)
    def shop(account):
        note(label="fleet")
"""


@pytest.fixture
def scheduler(deployment):
    deployment.write("shop", TASKS)
    return scheduler_of(deployment)


def wait_for_state(scheduler, name, state):
    return wait_for(
        lambda: (job := scheduler.describe(name)).state == state and job, f"{name} {state}"
    )


def labels(deployment, **matching):
    return [note["label"] for note in deployment.notes(**matching)]


def test_delayed_calls_interleave_on_one_process_without_sleeping(deployment, scheduler):
    deployment.worker(processes=1)
    # A call that falls due on a step's first instant is left to beat's tick.
    deployment.wait_for_output(deployment.beat(), "Sending due task")
    scheduler.call_soon("count", "down", 5, 2)
    scheduler.call_soon("count", "up", 0, 0.5)
    wait_for(lambda: len(deployment.notes()) == 10, "both counts")
    expected = "down 5, up 0, up 1, up 2, up 3, down 4, up 4, down 3, down 2, down 1"
    assert ", ".join(labels(deployment)) == expected
    downs = [note["at"] for note in deployment.notes() if "down" in note["label"]]
    assert all(later - earlier >= 2 for earlier, later in pairwise(downs))


def test_calls_do_not_wait_for_beat(deployment, scheduler):
    deployment.env["ACCTSCHED_TICK"] = "60s"
    scheduler = scheduler_of(deployment)
    scheduler.call_soon("count", "down", 5, 0)
    scheduler.call_soon("count", "up", 0, 0)
    deployment.worker(processes=1)
    wait_for(lambda: len(deployment.notes()) == 10, "both counts")
    assert [label.split()[0] for label in labels(deployment)] == ["down", "up"] * 5


def test_broken_jobs_are_flagged_and_the_others_run(deployment, scheduler, redis_server):
    step = scheduler.step + 1
    for task in ("raises", "deleted", "soft", "stubborn", "kills"):
        scheduler.schedule(task, task, at_step=step)
    scheduler.schedule("hangs", "work", at_step=step, args=["hangs", 60], timeout="300ms")
    scheduler.schedule("misfit", "raises", at_step=step, args=[1])
    scheduler.schedule("truncated", "work", at_step=step, args=["truncated"])
    table = "acctsched:{s}:jobs:table"
    redis_server.client.hset(table, "truncated", redis_server.client.hget(table, "truncated")[:-4])
    scheduler.schedule("fine", "work", at_step=step, args=["fine"])
    deployment.worker()
    deployment.beat()
    wait_for_state(scheduler, "fine", "done")
    wait_for(lambda: scheduler.status().jobs.failing == 8, "every broken job", 60)
    reasons = {
        "raises": "ValueError: disk full",
        "deleted": "No worker has a task named 'deleted'",
        "soft": "SoftTimeLimitExceeded",
        "stubborn": "Timed out after 300ms.",
        "kills": "died or froze in each of 3 tries",
        "hangs": "Timed out after 300ms.",
        "misfit": "TypeError",
        "truncated": "corrupt",
    }
    for job in scheduler.failing_jobs():
        assert reasons[job.name] in job.error
    assert [labels(deployment).count(each) for each in ("kills", "stubborn")] == [3, 1]


def test_a_run_happens_once_whether_its_message_is_lost_or_doubled(
    deployment, scheduler, redis_server
):
    def planned_message(name):
        scheduler.schedule_every(name, "work", every="1h", first_step=0, args=[name])
        redis_server.client.delete("celery")
        assert scheduler.tick().jobs == [name]
        return redis_server.client.lpop("celery")

    planned_message("lost")
    doubled = json.loads(planned_message("doubled"))
    for tag in "ab":
        doubled["properties"]["delivery_tag"] = tag
        redis_server.client.lpush("celery", json.dumps(doubled))
    deployment.worker()
    deployment.beat()
    wait_for(lambda: all(job.history for job in scheduler.jobs()), "both runs")
    assert labels(deployment, event="start") == ["doubled", "lost"]
    assert scheduler.pending() == ["lost", "doubled"]


def test_a_long_run_never_overlaps_and_survives_its_workers_death(deployment, scheduler):
    worker = deployment.worker()
    deployment.beat()
    scheduler.schedule_every("job", "work", steps=1, args=["job", 4])
    wait_for(lambda: len(deployment.notes()) == 3, "a second run")
    assert [note["event"] for note in deployment.notes()] == ["start", "end", "start"]
    assert scheduler.describe("job").skipped >= 3
    deployment.kill(worker)
    deployment.worker()
    wait_for(lambda: len(deployment.notes(event="start")) == 3, "the run to start again")


def test_routing_priority_and_retry_work_and_a_stalled_queue_blocks_no_other(
    deployment, scheduler, redis_server
):
    with scheduler.bulk() as jobs:
        for each in range(300):
            jobs.schedule(
                f"stalled-{each}", "work", at_step=0, args=[0], options={"queue": "stalled"}
            )
        jobs.schedule("flaky", "flaky", at_step=0)
        jobs.schedule(
            "theirs", "other.codebase", at_step=0, track=False, options={"queue": "theirs"}
        )
    deployment.worker("-Q", "celery,other")
    job = wait_for_state(scheduler, "flaky", "done")
    assert [(note["queue"], note["priority"]) for note in deployment.notes()] == [("other", 3)] * 3
    assert len(job.history) == 1
    assert redis_server.client.llen("stalled") < 50
    scheduler.run_now("flaky")  # from a process that lacks the task
    wait_for(lambda: len(deployment.notes(queue="other")) == 6, "a manual run on its queue")
    assert json.loads(redis_server.client.lpop("theirs"))["headers"]["task"] == "other.codebase"


def test_a_revoked_run_is_not_sent_again(deployment, scheduler):
    deployment.worker()
    scheduler.schedule("job", "work", at_step=0, args=["job"], options={"expires": 0.000001})
    assert "expired" in wait_for_state(scheduler, "job", "error").error
    assert deployment.notes() == []


def test_a_burst_waits_in_redis_and_a_fleet_goes_on(deployment, scheduler, redis_server):
    deployment.worker()
    deployment.beat()
    scheduler.get_fleet("shop").add([1])
    with scheduler.bulk() as jobs:
        for each in range(1500):
            jobs.schedule(f"job-{each}", "work", at_step=0, args=["job", 0.01])
    began, backlog = time.time(), []

    def under_way():
        backlog.append(redis_server.client.llen("celery"))
        return len([note for note in deployment.notes(label="fleet") if note["at"] > began]) >= 3

    wait_for(under_way, "three steps of the fleet")
    assert max(backlog) < 150
    assert 0 < len(deployment.notes(event="end")) < 1500


@pytest.mark.parametrize(
    "setting", ["worker_pool = 'threads'", "worker_pool_start_method = 'spawn'"]
)
def test_jobs_and_fleets_run_on_other_kinds_of_worker(deployment, scheduler, setting):
    deployment.write("celeryconfig", setting)
    deployment.worker()
    deployment.beat()
    scheduler.get_fleet("shop").add([1])
    scheduler.schedule("job", "work", at_step=0, args=["job"])
    wait_for_state(scheduler, "job", "done")
    wait_for(lambda: deployment.notes(label="fleet"), "a refresh")
    assert labels(deployment, event="start") == ["job"]


def test_a_run_that_freezes_its_process_is_ended_before_it_runs_again(deployment, scheduler):
    deployment.worker(processes=3)
    deployment.beat()
    scheduler.call_soon("freezes")
    first, _ = wait_for(lambda: len(notes := deployment.notes()) == 2 and notes, "a second try")
    with contextlib.suppress(psutil.NoSuchProcess):
        assert psutil.Process(first["pid"]).status() == psutil.STATUS_ZOMBIE
