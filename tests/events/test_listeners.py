"""How listeners are declared and called, and what happens when they fail or fall behind."""

import asyncio
import contextvars
import functools
import time

import pytest

from acctsched import RetryAfter, current_run
from acctsched.diagnosis.overview import Diagnosis
from acctsched.errors import InvalidInput
from tests.support.fleets import failing, minute_of, new_scheduler
from tests.support.waiting import wait_for


def notes_of(scheduler):
    return " ".join(note.text for note in Diagnosis(scheduler).notes)


def park_each(fleet, ids):
    for each in ids:
        fleet.park(each)


def test_an_async_listener_runs_after_the_startup_hooks_on_their_loop(scheduler, recorded, sim):
    loops = []

    @scheduler.on_startup
    async def connect():
        loops.append(asyncio.get_running_loop())

    @scheduler.on("account_parked")
    async def tell(event):
        await asyncio.sleep(0)
        loops.append(asyncio.get_running_loop())

    recorded([900], every="1d").fleet.park(900)
    sim.tick()
    assert len(loops) == 2
    assert loops[0] is loops[1]


def test_a_failed_event_is_tried_again_with_its_id_and_holds_up_no_other(scheduler, recorded, sim):
    tries = []

    @scheduler.on("account_failing")
    def tell(event):
        tries.append((event.account_id, minute_of(sim.now), event.id, current_run().attempt))
        if event.account_id == 1 and minute_of(sim.now) < 4:
            raise OSError("mail is down: password=hunter2hunter2")

    recorded([1, 2], act=failing(1, 2))
    sim.advance("3m")
    [listener] = scheduler.listeners()
    assert (listener.waiting, minute_of(listener.oldest)) == (1, 1)
    assert listener.error == "OSError: mail is down: password=***"
    assert [job.name for job in scheduler.failing_jobs()] == [listener.name]
    assert "mail is down" in notes_of(scheduler)

    sim.advance("10m")
    of_first = [each[1:] for each in tries if each[0] == 1]
    assert of_first == [(minute, tries[0][2], n) for n, minute in enumerate([1, 2, 4], 1)]
    assert [each[1] for each in tries if each[0] == 2] == [2]
    [listener] = scheduler.listeners()
    assert (listener.waiting, listener.dropped, listener.error) == (0, 0, None)
    assert "Listener" not in notes_of(scheduler)


def test_an_event_whose_retries_run_out_is_counted_and_logged(
    scheduler, recorded, sim, heard, caplog
):
    @scheduler.on("account_failing", retries=1)
    def broken(event):
        raise SystemExit("no")

    recorded([1], act=failing(1))
    events = heard("account_failing")
    sim.advance("10m")
    failed = next(each for each in scheduler.listeners() if "broken" in each.name)
    assert (failed.waiting, failed.dropped, minute_of(failed.dropped_at)) == (0, 1, 2)
    assert len(events) == 1
    assert "dropped 1 event" in notes_of(scheduler)
    lines = wait_for(
        lambda: [each for each in caplog.records if "last try" in each.getMessage()], "it"
    )
    assert [(each.account_id, each.event_id) for each in lines] == [(1, events[0].id)]


def test_retry_after_puts_an_event_off_without_failing_it(scheduler, recorded, sim):
    minutes = []

    @scheduler.on("account_failing", retries=0)
    def tell(event):
        minutes.append(minute_of(sim.now))
        if len(minutes) < 3:
            raise RetryAfter("5m")

    recorded([1], act=failing(1))
    sim.advance("30m")
    assert (minutes, scheduler.listeners()[0].error) == ([1, 6, 11], None)


@pytest.mark.parametrize("kind", ["plain", "async"])
def test_a_listener_that_hangs_is_timed_out(scheduler, recorded, sim, kind):
    async def hang(event):
        await asyncio.sleep(30)

    listener = hang if kind == "async" else lambda event: time.sleep(30)
    scheduler.on("account_parked", timeout="100ms")(listener)
    recorded([1]).fleet.park(1)
    sim.tick()
    [status] = scheduler.listeners()
    assert (status.error, status.waiting) == ("Timed out after 100ms.", 1)


def test_no_context_passes_from_one_event_to_the_next(scheduler, recorded, sim):
    current, found = contextvars.ContextVar("current", default=None), []

    @scheduler.on("account_parked")
    def tell(event):
        found.append(current.get())
        current.set(event.account_id)

    park_each(recorded(range(5)).fleet, range(5))
    sim.tick()
    assert found == [None] * 5


def test_a_burst_is_delivered_whole_and_in_order(scheduler, recorded, sim, heard, store_url):
    count = 5000 if store_url else 700
    recorded(range(count), every="1m", act=lambda _: 1 / 0, breaker=False)
    events = heard("account_failing")
    sim.tick()
    assert sorted(each.account_id for each in events) == list(range(count))
    assert [each.id for each in events] == sorted(each.id for each in events)
    assert scheduler.recent_events() == events[:-101:-1]


def test_a_paused_listener_keeps_its_newest_events_and_counts_the_rest(
    scheduler, recorded, sim, heard
):
    shop, events = recorded(range(10)), heard("account_parked", max_backlog=4)
    [listener] = scheduler.listeners()
    scheduler.pause(listener.name)
    park_each(shop.fleet, range(10))
    sim.advance("1h")
    [listener] = scheduler.status().listeners
    assert (events, listener.waiting, listener.dropped, listener.paused) == ([], 4, 6, True)
    scheduler.resume(listener.name)
    sim.advance("1s")
    assert [each.account_id for each in events] == [6, 7, 8, 9]


def test_a_pause_holds_back_retries_too(scheduler, recorded, sim):
    minutes = []

    @scheduler.on("account_failing")
    def tell(event):
        minutes.append(minute_of(sim.now))
        assert minutes[1:]

    recorded([1], act=failing(1))
    sim.advance("1m")
    scheduler.pause(name := scheduler.listeners()[0].name)
    sim.advance("20m")
    scheduler.resume(name)
    sim.advance("5m")
    assert minutes == [1, 22]


def deploy(sim, listener=None, **options):
    changed = new_scheduler()
    if listener:
        changed.on("account_parked", **options)(listener)
    shop = changed.fleet("shop", every="15m")(lambda account: None)
    sim.deploy(changed)
    return changed, shop


def test_events_reach_a_listener_whose_options_a_deploy_has_changed(recorded, sim):
    heard, is_up = [], False

    def tell(event):
        assert is_up
        heard.append(event.account_id)

    recorded([1, 2])
    _, shop = deploy(sim, tell)
    shop.park(1)
    sim.tick()
    shop.park(2)
    is_up = True
    deploy(sim, tell, timeout="5m", retries=3)
    sim.advance("5m")
    assert sorted(heard) == [1, 2]


def test_cancelling_a_listener_drops_its_retries(scheduler, recorded, sim):
    scheduler.on("account_parked")(lambda event: 1 / 0)
    shop = recorded([1, 2]).fleet
    shop.park(1)
    sim.tick()
    scheduler.cancel(scheduler.listeners()[0].name)
    shop.park(2)
    sim.advance("10m")
    assert (scheduler.listeners(), scheduler.status().jobs.waiting) == ([], 0)


def test_a_listener_is_listed_as_a_job_but_not_run_by_hand_or_backed_up(
    scheduler, recorded, sim, tmp_path
):
    @scheduler.on("account_failing", fleet=recorded([1]).fleet, after="1d")
    def tell_customer(event): ...

    [job] = scheduler.jobs()
    assert job.name == f"shop.account_failing.after_1d:{__name__}.tell_customer"
    assert (job.state, job.schedule) == ("pending", "On account_failing of shop, after 1d")
    assert (job.next_due, scheduler.preview(job.name), scheduler.pending()) == (None, [], [])
    with pytest.raises(InvalidInput, match="runs only for its events"):
        scheduler.run_now(job.name)
    assert scheduler.export(tmp_path / "backup").jobs == 0


def test_a_partial_and_an_object_can_listen(scheduler, recorded, sim):
    heard = []

    class Mailer:
        async def __call__(self, event):
            heard.append("object")

    scheduler.on("account_parked")(Mailer())
    scheduler.on("account_parked")(functools.partial(lambda word, _: heard.append(word), "partial"))
    recorded([1]).fleet.park(1)
    sim.tick()
    assert sorted(heard) == ["object", "partial"]


def yields(event):
    yield event


@pytest.mark.parametrize(
    ("kind", "options", "listener", "message"),
    [
        ("account_failed", {}, print, "Did you mean 'account_failing'"),
        (None, {}, print, "The kinds are account_failing, "),
        (print, {}, print, "Name the kind of event"),
        ("job_failed", {"fleet": "shop"}, print, "Give job=, not fleet="),
        ("breaker_opened", {"job": "report"}, print, "Give fleet=, not job="),
        ("account_parked", {"after": "1h"}, print, "after= goes with"),
        ("account_failing", {"after": "soon"}, print, "after"),
        ("account_failing", {"fleet": 7}, print, "A fleet name"),
        ("account_failing", {"timeout": None}, print, "timeout"),
        ("account_failing", {"retries": -1}, print, "retries"),
        ("account_failing", {"max_backlog": 0}, print, "max_backlog"),
        ("account_failing", {}, "tell", "must be a function"),
        ("account_failing", {}, lambda: None, "one argument"),
        ("account_failing", {}, lambda fleet, account: None, "one argument"),
        ("account_failing", {}, yields, "is a generator"),
    ],
)
def test_a_bad_declaration_is_refused(scheduler, kind, options, listener, message):
    with pytest.raises(InvalidInput, match=message):
        scheduler.on(kind, **options)(listener)


def test_a_celery_task_is_refused_as_a_listener(scheduler):
    @scheduler.app.task(shared=False)
    def tell(event): ...

    with pytest.raises(InvalidInput, match="not a Celery task"):
        scheduler.on("account_failing")(tell)


def test_a_listener_of_a_fleet_that_does_not_exist_is_pointed_out(scheduler, recorded, sim, heard):
    recorded([1])
    heard("account_failing", fleet="shopz")
    heard("job_failed", job="later")
    sim.tick()
    assert notes_of(scheduler).endswith("listens to fleet shopz, and there is none of that name.")
