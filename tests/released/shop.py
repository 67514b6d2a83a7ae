"""The user's code that wrote the fixtures on release 0.1.0, and that runs on from them."""

import functools

from celery import Celery

from acctsched import Quota, Scheduler


def declare(refresh, run, list_orders, *, reports_every="6s"):
    """Return a scheduler that calls `refresh(fleet, account)` and `run(job, **kwargs)`."""
    app = Celery("shop", set_as_current=False)
    app.conf.update(task_default_queue="shop", acctsched_tick="1s")
    scheduler = Scheduler(app)

    def fleet(name, every="4s", **options):
        return scheduler.fleet(name, every=every, **options)(functools.partial(refresh, name))

    fleet("orders").source(every="1h")(list_orders)
    fleet("tenants", ids=str)
    fleet("devices", placement="hash")
    fleet("imports")
    fleet("feeds", timeout="1s", quota=Quota("partner", rate="100/s", in_flight=5))
    fleet("prices", retries=0)
    fleet("ledgers")
    fleet("reports", reports_every)
    fleet("archives", reports_every)

    @app.task(name="shop.run", shared=False)
    def run_job(job, **kwargs):
        run(job, **kwargs)

    # Celery deprecates `queue=` here, but it is the only way to get a route into the store.
    @scheduler.job("heartbeat", every="5s")
    @app.task(name="shop.heartbeat", queue="shop-slow", shared=False)
    def heartbeat():
        run("heartbeat")

    return scheduler
