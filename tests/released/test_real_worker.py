"""A real worker and beat take over the store of release 0.1.0, as after a long outage."""

from collections import Counter
from datetime import datetime
from pathlib import Path

import pytest

from tests.released.dumps import load_keys
from tests.released.expected import BURST, NEXT_CALLS, STORE, second
from tests.released.shop import declare
from tests.support.waiting import wait_for

pytestmark = pytest.mark.filterwarnings(r"ignore:\s*The 'queue' task attribute")

PROJECT = """
from ledger import note
from shop import declare

def refresh(fleet, account):
    received = account.last_success, account.failures, account.cursor
    note(fleet=fleet, id=account.id, received=received)

def run(job, **kwargs):
    note(job=job)

app = declare(refresh, run, lambda: [*range(1, 8), 101, 102]).app
"""
ONE_OFFS = {"one-off": 1, "delayed": 1, "backing-off": 1, "running": 2, **dict.fromkeys(BURST, 1)}
RECURRING = {"interval", "cron", "heartbeat", "failing", "untracked"}


def test_an_app_with_its_own_queue_runs_on_under_the_default_key_prefix(deployment, redis_server):
    load_keys(redis_server.client, "acctsched:{s}:", STORE)
    deployment.write("shop", Path(__file__).with_name("shop.py").read_text())
    deployment.write("project", PROJECT)
    deployment.beat(app="project")
    deployment.worker("-Q", "shop,shop-slow", module=None, app="project")
    scheduler = declare(print, print, list)
    scheduler.app.conf.broker_url = redis_server.url
    # The source adds this account.
    expected_calls = NEXT_CALLS | {("orders", 102): (None, 0, None)}

    def first_calls():
        calls = {}
        for note in deployment.notes():
            if "fleet" in note:
                since, *others = note["received"]
                received = second(since and datetime.fromisoformat(since)), *others
                calls.setdefault((note["fleet"], note["id"]), received)
        return calls

    def runs():
        return Counter(note["job"] for note in deployment.notes() if "job" in note)

    wait_for(lambda: first_calls().keys() >= expected_calls.keys(), "every account's refresh")
    wait_for(lambda: runs().keys() >= {*ONE_OFFS, *RECURRING}, "every job's run")
    wait_for(
        lambda: {scheduler.describe(name).state for name in ["running", *BURST]} == {"done"},
        "the open runs to end",
    )

    assert first_calls() == expected_calls
    assert {job: count for job, count in runs().items() if job not in RECURRING} == ONE_OFFS
    assert scheduler.get_fleet("orders").describe(3).parked == "Token revoked."
    assert scheduler.get_fleet("reports").status().slots == 6
    assert scheduler.status().data_lost_at is None
