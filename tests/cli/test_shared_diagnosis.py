"""`health`, `status` and `why` name one cause in the same words, as the dashboard does."""

import pytest

from acctsched import Quota, RetryAfter
from acctsched.control.tick import run_tick
from acctsched.control.workers import note_worker
from acctsched.diagnosis.overview import Diagnosis
from tests.cli.support import Terminal
from tests.support.fleets import failing, minute_of


@pytest.fixture
def store_url():
    """Nothing here depends on the store."""


def report_worker(store, busy):
    details = {"processes": 2, "pool": "prefork", "queues": ["celery", "inline"], "busy": busy}
    note_worker(store, "w1", details | {"fleets": ["shop"], "uptime": 999, "clock": store.now()})


def said_by_all(scheduler):
    cli = Terminal(scheduler.app)
    [problem] = cli.run("health").stdout.splitlines()[1:]
    assert cli.json("status")["notes"] == cli.json("why shop 1")["notes"] == [problem]
    return problem


@pytest.mark.parametrize(
    ("busy", "cause"),
    [(0, "Beat is not running"), (2, "If it is, queue celery is not moving: look at w1")],
)
def test_a_missing_beat_is_named_even_while_alarms_tick(
    scheduler, sim, store, recorded, busy, cause
):
    recorded([1], every="1m")
    sim.advance("2m")
    sim.skip("150s")
    run_tick(sim._runtime, alarm=store.now())
    report_worker(store, busy)
    assert cause in said_by_all(scheduler)


@pytest.mark.parametrize("silence", ["150s", "10m"])
def test_dead_workers_are_named_and_no_fleet_is_to_be_forgotten(
    scheduler, sim, store, recorded, silence
):
    recorded([1], every="1m")
    sim.advance("2m")
    report_worker(store, busy=0)
    sim.skip(silence)
    assert "no worker is alive" in said_by_all(scheduler)
    assert "forget" not in Terminal(scheduler.app).run("doctor").stdout
    assert Diagnosis(scheduler).verdict_on("shop").tone == "bad"


def test_nothing_is_green_once_the_last_worker_has_left(scheduler, sim, store, recorded):
    recorded([1], every="1m")
    sim.advance("2m")
    report_worker(store, busy=0)
    assert (Diagnosis(scheduler).tone, Diagnosis(scheduler).notes) == ("good", [])
    note_worker(store, "w1", None)
    diagnosis = Diagnosis(scheduler)
    assert (diagnosis.tone, diagnosis.verdict_on("shop").tone) == ("warn", "warn")


def hold(_):
    raise RetryAfter("1h", scope="quota")


def stop_by(how, shop, sim):
    if how == "pause":
        shop.fleet.pause("new keys")
    elif how == "pause until":
        shop.fleet.pause(until=sim.now.replace(hour=1, minute=3))
    else:
        shop.act = {"hold": hold, "breaker": lambda _: 1 / 0}[how]


@pytest.mark.parametrize(
    ("how", "waits_for", "minute", "words"),
    [
        ("pause", "pause", None, "when its fleet is resumed"),
        ("pause until", "pause", 63, None),
        ("hold", "retry_after", 64, None),
        ("breaker", "breaker", None, "as the breaker lets calls return"),
    ],
)
def test_a_stale_account_says_why_and_when_it_will_really_be_tried(
    scheduler, sim, recorded, how, waits_for, minute, words
):
    shop = recorded(range(300), every="3m")
    sim.advance("3m")
    stop_by(how, shop, sim)
    sim.advance("8m")
    stale = shop.fleet.stale(300)
    account = next(each for each in stale if each.state == "ok" and not each.not_before)
    explained = Diagnosis(scheduler).explain("shop", account)
    assert (explained.state, explained.tone, explained.waits_for) == ("stale", "warn", waits_for)
    assert (minute_of(explained.next_try), explained.next_try_words) == (minute, words)


def test_an_account_behind_a_quota_has_no_next_try_in_the_past(scheduler, sim, recorded):
    shop = recorded(range(30), every="1m", quota=Quota("api", cap="30/h"))
    sim.advance("10m")
    explained = Diagnosis(scheduler).explain("shop", shop.fleet.describe(29))
    assert (explained.state, explained.waits_for, explained.next_try) == ("stale", "quota", None)


def test_a_fleet_that_retry_after_keeps_stale_comes_first_with_the_reason(scheduler, sim, recorded):
    for name in ("a", "b"):
        recorded(range(200), every="1m", name=name, act=failing(1))
    last = recorded(range(5), every="1m", name="z")
    sim.advance("2m")

    def put_off(_):
        raise RetryAfter("1h")

    last.act = put_off
    sim.advance("4m")
    diagnosis = Diagnosis(scheduler)
    assert [fleet.name for fleet in diagnosis.ranked()] == ["z", "a", "b"]
    verdict = diagnosis.verdict_on("z")
    assert (verdict.tone, verdict.headline) == ("bad", "0% fresh")
    assert verdict.reason.text.endswith("stale: its handler has put 5 off with RetryAfter.")
    assert diagnosis.verdict_on("a").tone == "good"


def test_a_fleet_that_is_mostly_parked_or_uncalled_is_not_green(scheduler, sim, recorded):
    parked, _ = recorded(range(50), every="1m"), recorded(range(150), name="new")
    sim.advance("2m")
    for each in range(48):
        parked.fleet.park(each)
    verdicts = map(Diagnosis(scheduler).verdict_on, ["shop", "new"])
    assert [(each.tone, each.headline) for each in verdicts] == [
        ("bad", "48 of 50 parked"),
        ("idle", "130 of 150 accounts not called yet"),
    ]


def test_a_pauses_reason_ends_as_a_sentence(scheduler, sim, recorded):
    recorded([1]).fleet.pause("new keys")
    sim.tick()
    assert Diagnosis(scheduler).texts_on(["shop"]) == ["shop is paused: new keys."]
