"""Two apps on one Redis, with the same key prefix and the same names, on real workers."""

import pytest

from tests.celery_app.support import OwnApp
from tests.support.waiting import wait_for

SOURCE = """
    app.conf.update({setting})

    @scheduler.fleet("shop", every="1s")
    def shop(account):
        note(app=__name__, work=account.id)

    @app.task(name="charge")
    def charge(label):
        note(app=__name__, work=label)
"""


@pytest.mark.parametrize(
    "setting",
    [
        'broker_transport_options={"global_keyprefix": __name__ + ":"}',
        "task_default_queue=__name__",
    ],
)
def test_each_app_does_all_of_its_own_work_and_counts_no_other(deployment, setting):
    source = SOURCE.format(setting=setting)
    apps = {OwnApp(deployment, source, "first"): [1, 2], OwnApp(deployment, source, "second"): [3]}
    for app, ids in apps.items():
        app.evaluate(f"[shop.add({ids}), scheduler.call_soon(charge, {app.name!r})]")
        app.start(processes=1)
    for app, ids in apps.items():
        wait_for(lambda a=app, i=ids: len(deployment.notes(app=a.name, work=i[-1])) > 3, "rounds")
        assert {note["work"] for note in deployment.notes(app=app.name)} == {*ids, app.name}
        counted = "[len(shop), scheduler.status().jobs.total, len(scheduler.workers())]"
        assert app.evaluate(counted) == [len(ids), 1, 1]


def test_an_app_that_may_be_the_owner_renamed_runs_nothing_until_it_is_told(deployment):
    app = OwnApp(deployment, SOURCE.format(setting='task_default_queue=os.environ["QUEUE"]'))
    deployment.env["QUEUE"] = "old"
    app.evaluate("shop.add([1])")

    deployment.env["QUEUE"] = "new"
    worker = app.start(processes=1)
    advice = "acctsched_owner='new'"
    deployment.wait_for_output(worker, advice)
    deployment.wait_for_output(worker, "raised unexpected")
    for command in ("doctor", "health"):
        ended = app.command(f"{command} --json")
        assert (ended.returncode, advice in ended.stdout) == (1, True)
    assert (app.evaluate("list(shop)"), deployment.notes()) == ([1], [])

    deployment.env["ACCTSCHED_OWNER"] = "new"
    app.worker(processes=1)
    wait_for(lambda: deployment.notes(work=1), "the account to be refreshed")
