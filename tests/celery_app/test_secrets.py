"""What a real worker logs of a job, and the events from which Flower learns of it."""

import contextlib
import json

from celery import Celery

from tests.celery_app.support import OwnApp
from tests.support.waiting import wait_for

PASSWORD = "not-a-real one"

SOURCE = """
from celery.app import trace

trace.LOG_RECEIVED = "Received %(name)s with %(args)s %(kwargs)s"
trace.LOG_FAILURE += " from %(args)s %(kwargs)s"
app.conf.update(worker_send_task_events=True, task_send_sent_event=True)

@app.task(name="login", autoretry_for=[ValueError], max_retries=1, default_retry_delay=0)
def login(user, password):
    note(user=user, password=password)
    raise ValueError(f"{user} was refused with password={password!r}")
"""


def test_a_jobs_secrets_reach_its_task_but_neither_the_log_nor_the_events(deployment):
    shop = OwnApp(deployment, SOURCE)
    app, events = Celery(broker=deployment.redis_url, set_as_current=False), []
    with app.connection_for_read() as connection:
        receiver = app.events.Receiver(connection, handlers={"*": events.append})
        with receiver.consumer_context(wakeup=False) as (listening, *_):

            def count_failures():
                with contextlib.suppress(TimeoutError):
                    while True:
                        listening.drain_events(timeout=0.1)
                return sum("refused" in each.get("exception", "") for each in events)

            assert count_failures() == 0  # The first wait subscribes to the events.
            worker = shop.start(processes=1)
            shop.evaluate(f"""[
                scheduler.call_soon(login, "named", password={PASSWORD!r}),
                scheduler.call_soon(login, "positional", {PASSWORD!r}),
                scheduler.call_soon("unknown", password={PASSWORD!r}),
                scheduler.schedule(
                    "sent", login, at_step=0, args=["untracked", {PASSWORD!r}], track=False
                ),
            ]""")
            wait_for(lambda: count_failures() == 6, "three retries and three failures")
    deployment.wait_for_output(worker, "unregistered task")

    log, told = deployment.output(worker), json.dumps(events)
    assert [each["password"] for each in deployment.notes()] == [PASSWORD] * 6
    assert "a-real" not in log
    assert "a-real" not in told
    for text in (log, told):
        assert "['untracked', '***']" in text
        assert "{'password': '***'}" in text
        assert "ValueError: named was refused with password='***'" in text
