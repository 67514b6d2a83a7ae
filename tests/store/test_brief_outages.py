"""A message is used up once a worker has it, so its task must outlast a moment without Redis."""

import time
from dataclasses import replace

import pytest

from acctsched.celery_integration.names import TICK_TASK
from acctsched.errors import StoreUnavailable
from acctsched.fleets.refresh.batch import Batch
from acctsched.fleets.refresh.claims import claim_batch
from acctsched.fleets.refresh.summary import RefreshSummary
from acctsched.fleets.refresh.task import run_refresh
from acctsched.fleets.stored import declare_fleet, find_fleet
from acctsched.runtime.outbox import log_outbox
from acctsched.storage.brief_outages import retry_briefly
from tests.support.fleets import new_scheduler
from tests.support.waiting import wait_for


def claim_in(scheduler):
    fleet = find_fleet(scheduler._runtime().store, "shop")
    return claim_batch(fleet, scheduler._mount.fleets["shop"].definition, ticket=0, room=1)


@pytest.fixture
def scheduler(redis_server):
    urls = {"broker_url": "memory://", "acctsched_redis_url": redis_server.url}
    return new_scheduler(acctsched_tick="1s", **urls)


@pytest.fixture
def calls(scheduler):
    """The calls of a fleet with three accounts, all of which are due."""
    found = []
    fleet = scheduler.fleet("shop", every="1s")(lambda account: found.append(account.id))
    fleet.add([1, 2, 3])
    store = scheduler._runtime().store
    step = store.now() // store.tick
    wait_for(lambda: store.now() // store.tick > step, "the next step")
    return found


@pytest.fixture
def fail(scheduler, monkeypatch):
    store = scheduler._runtime().store
    run = store.run

    def fail_next(script, *, times=1, has_run=False):
        failures = iter(range(times))

        def run_or_fail(name, /, *bulk, **named):
            if name != script or next(failures, None) is None:
                return run(name, *bulk, **named)
            if has_run:
                run(name, *bulk, **named)
            raise StoreUnavailable("The connection was closed.")

        monkeypatch.setattr(store, "run", run_or_fail)

    return fail_next


@pytest.fixture
def sent(scheduler, monkeypatch):
    """The slot of each wake-up that is sent."""
    slots, host = [], scheduler._runtime().host
    monkeypatch.setattr(host, "send_wakeups", lambda fleets: slots.extend(fleets[0].slots))
    monkeypatch.setattr(host, "send_in_background", lambda send: send())
    return slots


@pytest.mark.parametrize("script", ["fleets/read", "fleets/claim_batch"])
def test_a_refresh_task_asks_again(scheduler, calls, fail, script):
    fail(script, times=2)
    run_refresh(scheduler._runtime(), "shop", 0, 0)
    assert calls in ([1], [1, 2, 3])


def test_a_claim_whose_reply_was_lost_is_handed_back_as_no_death(scheduler, calls, fail, sent):
    fail("fleets/claim_batch", times=3, has_run=True)
    claim, wakeups = claim_in(scheduler)
    assert (claim.ids, claim.deaths) == ([1], 0)
    assert wakeups.slots, "those of the lost replies were never sent"


def test_a_lost_claim_repeats_no_first_run_that_a_request_has_made(scheduler, fail):
    fleet = scheduler.fleet("shop", every="30d", first_run="now")(print)
    fleet.add([1, 2])
    fleet.refresh_now(1)
    runtime, (requested, _) = scheduler._runtime(), claim_in(scheduler)
    stored, code = find_fleet(runtime.store, "shop"), runtime.fleets["shop"]
    summary = RefreshSummary("shop", None)
    batch = Batch(runtime, code, stored, requested, summary, blocks_task=True, executor=None)
    for at, account in batch.calls:
        batch.end(at, account, None)
    batch.report_if_done()
    fail("fleets/claim_batch", has_run=True)
    assert (requested.ids, claim_in(scheduler)[0].ids) == ([1], [2])


def test_a_copy_whose_claim_was_lost_is_claimed_again(scheduler, calls, fail):
    definition = scheduler._mount.fleets["shop"].definition
    declare_fleet(scheduler._runtime().store, replace(definition, every="2s"), overwrite=True)
    fail("fleets/claim_batch", has_run=True)
    assert claim_in(scheduler)[0].is_copy


def test_a_tick_sends_the_wake_ups_of_a_reply_that_was_lost(scheduler, calls, sent, monkeypatch):
    store = scheduler._runtime().store
    run_each = store.run_each

    def lose_replies(script, each):
        replies = run_each(script, each)
        if script != "fleets/tick":
            return replies
        monkeypatch.setattr(store, "run_each", run_each)
        raise StoreUnavailable("The connection was closed.")

    monkeypatch.setattr(store, "run_each", lose_replies)
    scheduler.app.tasks[TICK_TASK]()
    assert sent == [0, 0, 0]


def test_a_process_waits_only_once_in_a_long_outage(scheduler, calls, fail):
    def run_and_fail(times):
        fail("fleets/read", times=times)
        with pytest.raises(StoreUnavailable, match="was closed"):
            run_refresh(scheduler._runtime(), "shop", 0, 0)
        wait_for(lambda: time.monotonic() > scheduler._runtime().store.next_try_at, "the pause")

    run_and_fail(times=1000)
    run_and_fail(times=1)
    run_refresh(scheduler._runtime(), "other", 0, 0)
    fail("fleets/read")
    run_refresh(scheduler._runtime(), "shop", 0, 0)
    assert calls


def test_a_report_whose_reply_was_lost_is_not_taken_for_a_lost_lease(
    scheduler, calls, fail, caplog
):
    fail("fleets/report_batch", has_run=True)
    run_refresh(scheduler._runtime(), "shop", 0, 0)
    log_outbox.flush(1)
    assert calls
    assert "was lost" not in caplog.text


def test_a_store_that_hangs_keeps_a_process_for_no_more_than_half_of_its_time(scheduler):
    store, tries = scheduler._runtime().store, []

    def time_out(_):
        tries.append(time.monotonic())
        time.sleep(1.1)
        raise StoreUnavailable("Timeout reading from socket.")

    def has_tried_again():
        with pytest.raises(StoreUnavailable):
            retry_briefly(store, time_out)
        return len(tries) == 2

    wait_for(has_tried_again, "a second try")
    assert tries[1] - tries[0] >= 2.2


@pytest.mark.parametrize("found_by", ["report", "renewal"])
def test_a_lease_that_ran_out_is_logged(redis_server, caplog, found_by):
    urls = {"broker_url": "memory://", "acctsched_redis_url": redis_server.url}
    scheduler = new_scheduler(acctsched_tick="1s", acctsched_lease="3s", **urls)
    store = scheduler._runtime().store

    @scheduler.fleet("shop", every="1h")
    def freeze(account):
        batch = account._owner
        with batch._reporting:  # The heartbeat must not renew the lease between these two lines.
            batch._lease._extended_at -= 4
            store.client.delete(*map(batch.fleet.redis_key, ("batches", "leases")))
        if found_by == "renewal":
            wait_for(lambda: batch._lease.lost, "the heartbeat")

    freeze.add([1])
    freeze.refresh_now(1)
    run_refresh(scheduler._runtime(), "shop", None, 0)
    log_outbox.flush(1)
    assert caplog.text.count("A lease of fleet 'shop' was lost") == 1
