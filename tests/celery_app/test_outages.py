"""Work that a death has cut short runs again soon, though the app's own tasks are queued."""

import re

import pytest

from tests.celery_app.support import OwnApp
from tests.support.waiting import wait_for

SOURCE = """
    from kombu import Exchange, Queue

    ON_A_TOPIC = [Queue("celery", Exchange("tasks", "topic"), routing_key="task.all")]
    app.conf.update({setting})

    @scheduler.fleet("shop", every="30d", {option})
    async def shop(account):
        note(event="call")
        await await_file("never")

    @app.task(name="own")
    def own():
        note(event="own")
        wait_for_file("go on")

    def by_fleet(name, args, *_, **__):
        return "other" if name == "acctsched.refresh" and args[0] == "shop" else None
"""


def restart_with_a_backlog(deployment, redis_server, *, option="", setting=""):
    """Kill a worker in mid-call, and start another whose queue has a tick and then a long task."""
    app = OwnApp(deployment, SOURCE.format(option=option, setting=setting))
    worker = app.worker("-Q", "celery,other", processes=1)
    app.evaluate("[shop.add([1]), shop.refresh_now(1)]")
    app.evaluate("app.send_task('acctsched.tick').id")
    wait_for(lambda: deployment.notes(event="call"), "the call")
    deployment.kill(worker)
    lease = app.evaluate("scheduler.settings.lease.total_seconds()")
    killed = redis_server.client.time()[0]
    wait_for(lambda: redis_server.client.time()[0] > killed + max(3, lease) + 1, "a long outage")
    redis_server.client.delete("celery", "other")
    app.evaluate("[app.send_task('acctsched.tick').id, own.delay().id]")
    worker = app.worker("-Q", "celery", processes=1)
    wait_for(lambda: deployment.notes(event="own"), "the app's own task")
    return worker


@pytest.mark.parametrize("setting", ["", "task_queues=ON_A_TOPIC"], ids=["direct", "topic"])
def test_a_call_that_was_cut_short_runs_again_before_the_queued_tasks(
    deployment, redis_server, setting
):
    worker = restart_with_a_backlog(deployment, redis_server, setting=setting)
    assert [note["event"] for note in deployment.notes()] == ["call", "call", "own"]
    deployment.wait_for_output(worker, "'reruns': {'fleet': 'shop'")


@pytest.mark.parametrize(
    "given",
    [
        {"option": "queue='other'"},
        {"option": "timeout='1h'"},
        {"setting": "task_routes=['shop.by_fleet']"},
    ],
    ids=["another queue", "a timeout past the tick's limit", "a router that reads the fleet"],
)
def test_a_tick_leaves_a_rerun_that_it_is_not_fit_for(deployment, redis_server, given):
    restart_with_a_backlog(deployment, redis_server, **given)
    assert [note["event"] for note in deployment.notes()] == ["call", "own"]


def test_a_run_whose_process_died_goes_ahead_of_the_tasks_that_a_worker_has_prefetched(deployment):
    source = """
        @app.task(name="own")
        def own():
            note(event="own")
            wait_for_file("go on")

        @app.task(name="report", bind=True)
        def report(task):
            note(event="run", headers=list(task.request.headers or ()))
            if current_run().attempt == 1:
                own.delay(), own.delay()
                os.kill(os.getpid(), signal.SIGKILL)
    """
    app = OwnApp(deployment, source)
    worker = app.worker(processes=1)
    app.evaluate("[scheduler.call_soon(report), scheduler.tick()]")

    def has_received_the_rerun():
        app.evaluate("scheduler.tick()")
        return len(re.findall(r"Task report\S+ received", deployment.output(worker))) > 1

    wait_for(has_received_the_rerun, "the rerun's message")
    (deployment.folder / "go on").touch()
    wait_for(lambda: len(deployment.notes()) == 4, "all tasks")
    assert deployment.notes()[-1]["event"] == "own"
    first, again = deployment.notes(event="run")
    assert first["headers"] == again["headers"]
