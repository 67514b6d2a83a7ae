"""A fleet whose accounts all take from one key, so that most are on its waitlist."""

from acctsched import Quota
from tests.support.fleets import Recorded

HOST = Quota("host", cap="2/h")
SECRET = "hunter2"
# This key has a secret, markup, a terminal's escape and a character that UTF-8 cannot encode.
AWKWARD_KEY = f"<b>\x1b[2J\ud800\thttps://shop:{SECRET}@acme.example"


def crowd(scheduler, sim, key="acme", *, limit=HOST, ids=range(10), every="1m", **options):
    """It has had its first turn. The fleet's `served` lists the accounts that got through."""
    served = []

    def act(account):
        with scheduler.take(limit.per(key)):
            served.append((account.id, sim.now))

    shop = Recorded(scheduler, sim, ids, every=every, act=act, **options)
    shop.served = served
    sim.tick()
    return shop
