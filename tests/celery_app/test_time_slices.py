"""A fleet that is behind gets longer time slices, but in only a third of the processes."""

from collections import Counter

import pytest

from tests.celery_app.support import OwnApp
from tests.support.waiting import wait_for

# A call outlasts the second in which a batch may start calls, so each is a batch of its own.
SOURCE = """
    from billiard import current_process
    from celery import current_task

    @scheduler.fleet("shop", every="1s", timeout="3s")
    def shop(account):
        if {hangs_once} and current_process().index == 2 and not os.path.exists("hung"):
            open("hung", "w").close()
            # The process lives on for a while beside the one that replaces it.
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
            time.sleep(600)
        note(task=current_task.request.id)
        time.sleep(1.05)
"""


@pytest.mark.parametrize(
    ("processes", "hangs_once", "kept"),
    [(2, False, 0), (3, False, 1), (3, True, 1)],
    ids=["none of two", "one of three", "one of three after a replacement"],
)
def test_a_fleet_that_is_behind_keeps_few_processes_for_several_batches(
    deployment, processes, hangs_once, kept
):
    app = OwnApp(deployment, SOURCE.format(hangs_once=hangs_once))
    app.evaluate("shop.add(range(100))")
    app.start(processes=processes)

    def has_made_ten_calls_in_each_process():
        calls = Counter(note["pid"] for note in deployment.notes())
        return len(calls) == processes and min(calls.values()) >= 10

    wait_for(has_made_ten_calls_in_each_process, "the fleet to fall far behind", 60)
    calls_of_tasks = Counter((note["pid"], note["task"]) for note in deployment.notes())
    assert len({pid for (pid, _), calls in calls_of_tasks.items() if calls > 1}) == kept
