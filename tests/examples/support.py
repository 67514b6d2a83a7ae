"""An example, copied into a deployment's folder and used as its docs page says."""

import shutil

import httpx

from tests.support.deployment import CHECKOUT
from tests.support.fleets import new_scheduler
from tests.support.waiting import wait_for


def copy_example(name, deployment):
    leftovers = shutil.ignore_patterns("*.sqlite3", "celerybeat-schedule*", ".*", "__pycache__")
    shutil.copytree(
        CHECKOUT / "examples" / name, deployment.folder, ignore=leftovers, dirs_exist_ok=True
    )
    # Either example would otherwise use the developer's own database.
    for variable in list(deployment.env):
        if variable.startswith(("PG", "DATABASE_URL", "DJANGO_")):
            del deployment.env[variable]


def run(deployment, *arguments):
    result = deployment.run(*arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def scheduler_at(deployment, key_prefix):
    return new_scheduler(
        broker_url=deployment.redis_url, acctsched_tick="1s", acctsched_key_prefix=key_prefix
    )


def post_webhook(port, customer_id):
    def answer():
        url = f"http://127.0.0.1:{port}/webhooks/customers/{customer_id}"
        try:
            return httpx.post(url, trust_env=False, timeout=30).status_code
        except httpx.ConnectError:
            return None

    return wait_for(answer, "the web server to start")


def id_not_due_soon(scheduler):
    """An id above the sample's whose slot has just passed: only a webhook refreshes it now."""
    return 600 + (scheduler.step - 2) % 60
