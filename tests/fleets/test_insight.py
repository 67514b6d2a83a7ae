"""The figures that operators read, held against the handler's own record of its calls."""

import time
from datetime import timedelta
from unittest import mock

import pytest

from acctsched import AcctschedError, Park, Quota, RetryAfter
from acctsched.control.workers import note_worker
from acctsched.fleets.causes import origin_of
from acctsched.fleets.status import survey
from tests.support.fleets import failing, minute_of

# For tests that would take fakeredis seconds.
ON_REDIS_ONLY = pytest.mark.parametrize("store_url", ["redis"], indirect=True)


def test_freshness_agrees_with_the_calls_that_succeeded(recorded, sim):
    shop = recorded(range(300), retries=0, breaker=False)
    assert (shop.fleet.freshness().new, shop.fleet.freshness().fresh) == (300, None)
    sim.advance("15m")
    broken = set(range(0, 300, 10))
    shop.act = failing(*broken, 300)
    shop.fleet.add([300])
    sim.advance("31m")
    shop.fleet.add(range(1000, 1050))
    shop.fleet.remove([1, *range(1000, 1025)])
    shop.fleet.park(2)
    sim.skip("3m")

    last = {c.id: c.minute for c in shop.calls if c.id not in broken | {300} or c.minute <= 15}
    ages = sorted(49 - minute for each, minute in last.items() if each not in (1, 2))
    stale = 1 + sum(age > 16 for age in ages)
    freshness = shop.fleet.freshness()
    assert (freshness.accounts, freshness.new, freshness.stale) == (325, 25, stale)
    assert freshness.fresh == pytest.approx(1 - stale / 299)
    assert [freshness.p50, freshness.p99, freshness.worst] == [
        timedelta(minutes=ages[rank]) for rank in (148, 295, -1)
    ]
    listed = shop.fleet.stale(1000)
    assert (len(listed), listed[0].id, minute_of(listed[1].last_success)) == (stale, 300, 5)


def test_newcomers_that_are_parked_or_refreshed_hide_no_stale_account(recorded, sim):
    fleet = recorded(range(100, 110), every="1m").fleet
    sim.tick()
    fleet.add([*range(30), 200, 201, 202])
    fleet.park(200)
    fleet.refresh_now(201)
    sim.advance("0s")
    sim.skip("5m")
    freshness = fleet.freshness()
    assert (freshness.new, freshness.stale) == (31, 11)
    assert sorted(each.id for each in fleet.stale()) == [*range(100, 110), 201]


def test_an_account_whose_first_call_was_put_off_is_listed_as_freshness_counts_it(recorded, sim):
    def put_off(account):
        raise RetryAfter("1h")

    fleet = recorded([1], act=put_off).fleet
    sim.advance("2m")
    assert (fleet.freshness().stale, fleet.describe(1).stale) == (1, True)
    assert [account.id for account in fleet.stale()] == [1]


def test_a_sample_of_many_slots_adds_up_to_the_fleet(recorded, sim):
    assert recorded(range(1500), every="12h").fleet.freshness().new == 1500


@ON_REDIS_ONLY
def test_a_small_backlog_among_many_slots_is_counted_exactly(recorded, sim):
    fleet = recorded([1, 2, 3], every="3000m").fleet
    sim.advance("3m")
    sim.skip("3002m")
    fleet.add(range(3000))
    freshness = fleet.freshness()
    assert (freshness.stale, freshness.worst) == (3, timedelta(minutes=3004))


def test_history_has_throughput_lag_and_failures(recorded, sim):
    shop = recorded(range(120), every="2m", act=failing(1), retries=0)
    sim.advance("4m")
    shop.fleet.pause()
    sim.advance("5m")
    history = {minute_of(each.at): each for each in shop.fleet.history()}
    assert [
        (history[at].refreshed_per_second * 60, history[at].failed_per_second * 60) for at in (2, 3)
    ] == [(59, 1), (60, 0)]
    assert (history[4].fresh, history[4].failing) == (pytest.approx(119 / 120), 1)
    assert (history[9].lag, history[9].fresh) == (timedelta(minutes=3), 0)


def test_errors_are_grouped_by_cause_and_retried_or_unparked_by_it(recorded, sim):
    def act(account):
        if account.id < 5:
            raise ValueError(f"no stock for {account.id * 1000} in 'aisle {account.id}'")
        if account.id < 8:
            raise ConnectionError("503 Service Unavailable, token=abc123")
        raise Park(f"revoked on day {account.id}" if account.id < 10 else "closed")

    shop = recorded(range(11), act=act, retries=0)
    sim.advance("15m")
    stock, down, revoked, closed = causes = shop.fleet.causes()
    assert [(each.accounts, each.parked) for each in causes] == [
        (5, False),
        (3, False),
        (2, True),
        (1, True),
    ]
    assert "in act" in down.traceback
    assert "call_plain" not in down.traceback
    assert "abc123" not in down.traceback + down.error
    assert [each.id for each in shop.fleet.errors(down.id)] == [5, 6, 7]

    shop.act = None
    assert (shop.fleet.retry(stock.id), shop.fleet.unpark_all(revoked.id)) == (5, 2)
    sim.advance("0s")
    assert shop.fleet.causes() == [down, closed]
    with pytest.raises(AcctschedError, match="not the id of a cause"):
        shop.fleet.retry("stock")


def test_status_says_what_a_fleet_waits_for(recorded, sim):
    plain = recorded(range(30), name="plain").fleet
    limited = recorded(range(300), name="limited", quota=Quota("api", rate="2/m")).fleet
    sim.advance("3m")
    assert (plain.status().waits_for, limited.status().waits_for) == (None, "quota")
    sim.skip("10m")
    assert plain.status().waits_for == "worker"
    sim.tick()
    assert plain.status().waits_for == "backlog"
    plain.pause()
    assert plain.status().waits_for == "pause"


@pytest.mark.parametrize("concurrency", [None, 4])
def test_the_time_of_a_call_is_measured_and_running_batches_are_listed(recorded, sim, concurrency):
    seen, took = [], []

    def act(_):
        began = time.monotonic()
        seen.extend(shop.fleet.running())
        time.sleep(0.02)
        took.append(time.monotonic() - began)

    shop = recorded(range(8), every="1m", act=act, concurrency=concurrency)
    sim.tick()
    assert shop.fleet.status().call_time.total_seconds() == pytest.approx(sum(took) / 8, rel=0.5)
    assert ({each.slot for each in seen}, shop.fleet.running()) == ({0}, [])


def test_workers_that_come_and_go_under_new_names_leave_nothing(scheduler, sim, store):
    details = {
        "processes": 2,
        "pool": "prefork",
        "queues": ["celery"],
        "fleets": [],
        "clock": 0,
        "uptime": 0,
    }
    for number in range(200):
        note_worker(store, f"worker-{number}", details)
        sim.skip("1m")
    assert [each.name for each in scheduler.workers()] == [f"worker-{n}" for n in (197, 198, 199)]
    assert store.client.hlen(f"{store.root}workers:details") == 4


def round_trips(store, action):
    """Counted after a first run, which may have scripts to load."""
    action()
    connection = store.client.connection_pool.connection_class
    send = connection.send_packed_command
    with mock.patch.object(connection, "send_packed_command", autospec=True) as sent:
        sent.side_effect = send
        action()
    return sent.call_count


def test_reading_more_fleets_takes_no_more_round_trips(scheduler, recorded, store):
    def read():
        survey = scheduler.survey()
        for question in ("freshness", "history", "causes", "stale", "running", "balance"):
            assert len(getattr(survey, question)()) == len(scheduler.status().quotas)

    trips = []
    for names in ("ab", "cdef"):
        for name in names:
            recorded([1], name=name, quota=Quota(name, rate="5/s"))
        trips.append(round_trips(store, read))
    assert trips[0] == trips[1] > 0


def test_a_survey_answers_for_each_fleet_even_if_it_is_gone(scheduler, recorded, sim):
    kept = recorded([1, 2], name="kept", every="1m", act=failing(2), retries=0).fleet
    gone = recorded([1], name="gone").fleet
    sim.advance("3m")
    survey = scheduler.survey()
    gone.delete()
    assert survey.causes() == {"gone": [], "kept": kept.causes()}
    assert survey.history(latest=1) == {"gone": [], "kept": kept.history()[-1:]}
    assert [each.accounts for each in survey.freshness().values()] == [0, 2]
    assert [each.accounts for each in scheduler.status().fleets] == [0, 2]


@ON_REDIS_ONLY
def test_many_parked_accounts_are_sampled_unless_asked_and_unparked_in_bulk(
    recorded, sim, store, monkeypatch
):
    def act(account):
        raise Park("revoked" if account.id % 4 else "closed")

    monkeypatch.setattr(survey, "MOST_PARKED", 100)
    fleet = recorded(range(600), every="1m", act=act, breaker=False).fleet
    sim.tick()
    sampled, exact = fleet.causes(), fleet.causes(exact=True)
    assert [(each.accounts, each.estimated) for each in exact] == [(450, False), (150, False)]
    assert [(each.id, each.estimated) for each in sampled] == [(each.id, True) for each in exact]
    assert sum(each.accounts for each in sampled) == pytest.approx(600, abs=1)

    with mock.patch.object(store, "run", wraps=store.run) as run:
        assert fleet.unpark_all(exact[0].id) == 450
    assert run.call_count < 10
    assert fleet.status().parked == 150


@ON_REDIS_ONLY
def test_the_largest_cause_is_found_among_very_many(recorded, sim):
    def error_of(number):
        return "".join(chr(ord("a") + int(digit)) for digit in str(number))

    def act(account):
        account.fail(error_of(account.id) if account.id < 400 else common)

    # Causes are stored in the order of their ids, and this one comes last.
    common = max(map(error_of, range(400)), key=lambda text: origin_of(None, text).cause)
    fleet = recorded(range(450), every="1m", act=act, breaker=False).fleet
    sim.tick()
    largest = fleet.causes()[0]
    assert (largest.error, largest.accounts, len(largest.ids)) == (common, 51, 5)
