"""What a worker process keeps of the batches that it has finished."""

import gc
import weakref

import pytest

from acctsched import Quota
from acctsched.fleets.refresh import task as refresh
from tests.support.waiting import wait_for


@pytest.fixture
def claims(monkeypatch):
    """Those that are still in memory, with no help from the cycle collector."""
    alive, claim_batch = weakref.WeakValueDictionary(), refresh.claim_batch

    def noting(*arguments, **named):
        claim, wakeups = claim_batch(*arguments, **named)
        if claim:
            alive[claim.holder] = claim
        return claim, wakeups

    monkeypatch.setattr(refresh, "claim_batch", noting)
    gc.disable()
    yield alive
    gc.enable()


@pytest.mark.parametrize(
    "options", [{}, {"concurrency": 3}, {"bulk": 5}, {"quota": Quota("api", in_flight=5)}]
)
def test_a_finished_batch_is_freed_at_once(scheduler, sim, claims, options):
    # A batch is few objects and many megabytes, so the collector would come far too rarely.
    fleet = scheduler.fleet("shop", every="1m", **options)(lambda _: None)
    fleet.add(range(20))
    sim.tick()
    claims.clear()  # loading a script raises inside redis-py, and that traceback holds one
    sim.advance("10m")
    assert fleet.status().refreshed == 220
    wait_for(lambda: len(claims) <= 4, "all but the last that each thread had to be freed", 5)
