"""A sample fleet, the inventory of many shops of which a few are broken, and two jobs."""

import random
import time

from acctsched import Account, Quota, scheduler
from acctsched.cli.demo.calls import recorded
from acctsched.cli.demo.job_runs import ONE_OFF, RECURRING, note_run
from acctsched.cli.demo.outage import check_provider

SHOPS = range(1, 3001)
BROKEN_SHOPS = {
    404: (LookupError, "the shop has closed"),
    1313: (PermissionError, "the access token was revoked"),
    2027: (ValueError, "the reply is not valid JSON"),
}
CALLS_A_SECOND = 500
SHOP_API = Quota("shop-api", rate=f"{CALLS_A_SECOND}/s")
REPORT_INTERVAL = 2 * scheduler.settings.tick


@scheduler.fleet("inventory", every=15 * scheduler.settings.tick, concurrency=4, quota=SHOP_API)
def inventory(account: Account) -> None:
    with recorded(int(account.id)):
        pull_inventory(int(account.id))


@scheduler.job(RECURRING, every=REPORT_INTERVAL)
def stock_report() -> None:
    note_run(RECURRING)


@scheduler.app.task
def welcome() -> None:
    note_run(ONE_OFF)


def pull_inventory(shop: int) -> None:
    """Stands for a call to the shop's API."""
    time.sleep(random.uniform(0.0005, 0.002))
    check_provider()
    if shop in BROKEN_SHOPS:
        kind, reason = BROKEN_SHOPS[shop]
        raise kind(reason)
