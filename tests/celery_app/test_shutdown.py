"""A warm shutdown of a real worker."""

import psutil

from tests.celery_app.support import OwnApp
from tests.support.waiting import wait_for

SOURCE = """
from celery import bootsteps

class NoteStop(bootsteps.StartStopStep):
    requires = ("celery.worker.components:Pool",)

    def stop(self, worker):
        note(stops="pool")

app.steps["worker"].add(NoteStop)

@app.task(name="echo")
def echo():
    note(ran="echo")
"""
# An answer shows that the worker's main loop has got through what came before.
PING = "app.control.ping(limit=1, timeout=30)"


def test_a_task_that_is_handed_out_just_before_a_shutdown_does_not_delay_the_exit(deployment):
    app = OwnApp(deployment, SOURCE)
    worker = app.worker(processes=1)
    (process,) = psutil.Process(worker.pid).children()
    assert app.evaluate(PING)

    # A frozen process cannot tell the worker that it has accepted the task.
    process.suspend()
    deployment.wait_for_output(worker, app.evaluate("echo.delay().id"))
    assert app.evaluate(PING)
    worker.terminate()
    wait_for(lambda: deployment.notes(stops="pool"), "the shutdown to reach the pool")
    process.resume()

    assert worker.wait(20) == 0
    assert deployment.notes(ran="echo")
