"""Events across deploys, parks and cancels."""

import functools

import pytest

from acctsched.control.workers import note_worker
from acctsched.diagnosis.health import check_health
from tests.support.fleets import failing, minute_of, new_scheduler


def deploy(sim, *listeners, act=lambda account: None):
    """Each listener is its kind, its function and the options of `on`."""
    changed = new_scheduler()
    for kind, function, options in listeners:
        changed.on(kind, **options)(function)
    shop = changed.fleet("shop", every="15m")(act)
    sim.deploy(changed)
    return changed, shop


def test_one_of_two_afters_can_leave_the_code(sim):
    heard = []
    soon, late = (("account_failing", heard.append, {"after": each}) for each in ("1h", "5h"))
    deploy(sim, soon, late, act=failing(1))[1].add([1])
    sim.advance("2h")
    deploy(sim, late, act=failing(1))
    sim.advance("5h")
    assert [minute_of(each.at) for each in heard] == [61, 301]


def test_named_listeners_keep_their_events_when_their_order_changes(sim):
    heard = []

    def tell(channel, event):
        heard.append(channel)

    mail, chat = (
        ("account_parked", functools.partial(tell, each), {"name": each})
        for each in ("mail", "chat")
    )
    first, shop = deploy(sim, mail, chat)
    shop.add([1])
    first.pause("account_parked:chat")
    shop.park(1)
    sim.tick()
    deploy(sim, chat, mail)[0].resume("account_parked:chat")
    sim.tick()
    assert heard == ["mail", "chat"]


@pytest.mark.parametrize("fails_again", [True, False])
def test_a_run_that_lasts_while_parked_is_told_in_full_or_not_at_all(
    recorded, sim, heard, fails_again
):
    shop = recorded([1], act=failing(1))
    events = heard("account_failing", "account_recovered", after="1h")
    sim.advance("50m")
    shop.fleet.park(1)
    sim.advance("20m")
    shop.fleet.unpark(1)
    sim.advance("1h" if fails_again else "0s")
    shop.act = None
    sim.advance("1h")
    told = [(each.kind, minute_of(each.at), minute_of(each.since)) for each in events]
    assert told == [("account_failing", 76, 1), ("account_recovered", 136, 1)] * fails_again


def test_a_listener_that_leaves_the_code_is_forgotten_though_events_go_on(sim):
    deploy(sim, ("account_parked", print, {}))[1].add([1])
    sim.tick()
    changed, shop = deploy(sim)
    sim.advance("10m")
    shop.park(1)
    sim.advance("10m")
    assert (check_health(changed).problems, list(changed.failing_jobs())) == ([], [])
    sim.advance("1h")
    assert (changed.listeners(), changed.jobs()) == ([], [])


def test_events_from_before_a_listener_left_wait_until_it_is_cancelled(sim):
    _, shop = deploy(sim, ("account_parked", lambda event: 1 / 0, {}))
    shop.add([1])
    shop.park(1)
    sim.tick()
    changed, _ = deploy(sim)
    sim.advance("3h")
    [listener] = changed.listeners()
    assert (listener.waiting, listener.abandoned) == (1, True)
    assert listener.name in " ".join(check_health(changed).problems)
    assert changed.cancel(listener.name)
    assert (changed.listeners(), changed.abandoned_jobs()) == ([], [])


def test_a_listener_whose_own_workers_are_down_loses_nothing(sim, store):
    heard = []
    listener = ("account_parked", heard.append, {"queue": "mail"})
    deploy(sim, listener)[1].add([1])
    sim.tick()
    changed, shop = deploy(sim)
    for minute in range(70):
        note_worker(store, "other", {"queues": ["celery"]})
        if minute == 10:
            shop.park(1)
        sim.tick()
    assert len(changed.abandoned_jobs()) == 1
    deploy(sim, listener)
    sim.tick()
    assert [each.account_id for each in heard] == [1]


def test_a_cancelled_listeners_retries_do_not_come_back_with_a_deploy(sim):
    tries = []
    listener = ("account_parked", lambda event: tries.append(event) or 1 / 0, {})
    first, shop = deploy(sim, listener)
    shop.add([1])
    shop.park(1)
    sim.advance("1s")
    first.cancel(first.listeners()[0].name)
    deploy(sim, listener)
    sim.advance("10m")
    assert len(tries) == 1


def test_a_job_recovers_though_its_fix_changed_its_schedule(scheduler, sim, heard):
    @scheduler.app.task(shared=False)
    def report(divisor):
        return 1 / divisor

    events = heard("job_failed", "job_recovered")
    scheduler.schedule_every("report", report, "10m", args=[0])
    sim.advance("10m")
    scheduler.schedule_every("report", report, "5m", args=[1])
    sim.advance("10m")
    assert [each.kind for each in events] == ["job_failed", "job_recovered"]
