import contextlib
import sqlite3

from tests.examples.support import copy_example, id_not_due_soon, post_webhook, run, scheduler_at
from tests.support.servers import free_port
from tests.support.waiting import wait_for


def test_the_query_fills_the_fleet_and_a_webhook_refreshes_a_new_row(deployment):
    def column(query, *parameters):
        file = deployment.folder / "shop.sqlite3"
        with contextlib.closing(sqlite3.connect(file, isolation_level=None)) as database:
            return [row[0] for row in database.execute(query, parameters)]

    def refreshed():
        return column("SELECT id FROM customer WHERE refreshed_at IS NOT NULL")

    copy_example("fastapi_shop", deployment)
    run(deployment, "-m", "shop.add_customers", "120")
    column("UPDATE customer SET active = false WHERE id = 7")
    port = free_port()
    deployment.start("uvicorn", "shop.web:app", "--port", str(port))
    deployment.beat("shop.tasks")
    deployment.worker(app="shop.tasks", module=None, processes=1)
    scheduler = scheduler_at(deployment, "fastapi-shop")

    wait_for(refreshed, "a regular turn")
    assert set(scheduler.get_fleet("customers")) == set(range(1, 121)) - {7}

    assert [post_webhook(port, each) for each in (7, 999, 10**30)] == [404, 404, 404]
    new_id = id_not_due_soon(scheduler)
    column("INSERT INTO customer (id, active) VALUES (?, true)", new_id)
    assert post_webhook(port, new_id) == 202
    wait_for(lambda: new_id in refreshed(), "the webhook's refresh")
