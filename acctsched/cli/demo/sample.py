"""A sample fleet: the inventory of many shops, a few of which are broken."""

import random
import time

from acctsched import Account, scheduler
from acctsched.cli.demo.record import recorded

SHOPS = range(1, 3001)
BROKEN_SHOPS = {
    404: (LookupError, "the shop has closed"),
    1313: (PermissionError, "the access token was revoked"),
    2027: (ValueError, "the reply is not valid JSON"),
}


@scheduler.fleet("inventory", every=15 * scheduler.settings.tick)
def inventory(account: Account) -> None:
    with recorded(int(account.id)):
        pull_inventory(int(account.id))


def pull_inventory(shop: int) -> None:
    """Stands for a call to the shop's API."""
    time.sleep(random.uniform(0.0005, 0.002))
    if shop in BROKEN_SHOPS:
        kind, reason = BROKEN_SHOPS[shop]
        raise kind(reason)
