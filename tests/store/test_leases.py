"""Workers that die or freeze, played by claims that are never reported."""

import asyncio
import json
import threading
import time
from types import SimpleNamespace

import pytest

from acctsched.celery_integration.late_reruns import rerun_in_tick
from acctsched.control.definitions import announce_definitions
from acctsched.control.tick import run_tick
from acctsched.core.durations import to_datetime
from acctsched.fleets.refresh import batch_sizes
from acctsched.fleets.refresh.claims import Report, claim_batch, renew_batch, report_batch
from acctsched.fleets.refresh.task import _Refresh, run_refresh
from acctsched.fleets.stored import find_fleet
from acctsched.jobs.run import Claim
from acctsched.runtime.host import Runtime
from acctsched.storage.connection import by_name
from tests.support.fleets import failing, minute_of
from tests.support.jobs import Work


class Killed(KeyboardInterrupt):
    """Leaves a batch unreported, as the death of its process would."""


def run_despite_deaths(sim, minutes):
    for _ in range(minutes):
        step = sim.tick
        while True:
            try:
                step()
                break
            except Killed:
                step = lambda: sim.advance("0s")  # noqa: E731


def kill_on(*ids):
    def act(account):
        if account.id in ids:
            raise Killed

    return act


@pytest.fixture
def claim(scheduler, store):
    def claim_all():
        store.client.hset(f"{store.root}fleet:shop", "batch_size", 1000)
        definition = scheduler._mount.fleets["shop"].definition
        return claim_batch(find_fleet(store, "shop"), definition, ticket=0, room=1)[0]

    return claim_all


def report_success(store, claim):
    report = Report(number=1, succeeded=1, batch_size=1)
    return report_batch(find_fleet(store, "shop"), claim.holder, report)


def test_a_dead_workers_batch_runs_again_and_its_late_report_is_rejected(
    recorded, sim, store, claim
):
    shop = recorded([1, 16, 31])
    sim.skip("1m")
    held = claim()
    assert (held.ids, claim()) == ([1, 16, 31], None)
    assert shop.fleet.describe(1).state == "new"
    sim.tick()
    assert shop.ids_at(2) == [1, 16, 31]
    assert report_success(store, held) is None
    assert list(shop.fleet.errors()) == []


def test_a_renewed_lease_keeps_out_the_next_turn_and_refresh_now(recorded, sim, store, claim):
    shop = recorded([1], every="1m")
    sim.skip("1m")
    held = claim()
    shop.fleet.refresh_now(1)
    for _ in range(9):
        sim.advance("20s")
        assert renew_batch(find_fleet(store, "shop"), held.holder)
    assert shop.calls == []
    assert report_success(store, held)
    sim.tick()
    assert shop.sinces_of(1)[0] == 1


def test_a_sweep_passes_an_account_that_is_leased_by_itself(recorded, sim, claim):
    shop = recorded([2, 17])
    sim.skip("110s")
    shop.fleet.refresh_now(17)
    assert claim().ids == [17]
    sim.advance("70s")
    assert (shop.minutes_of(2), shop.minutes_of(17)) == ([2], [pytest.approx(140 / 60)])
    assert shop.sinces_of(17) == [None]


def test_an_account_removed_and_added_again_does_not_overlap_its_old_call(recorded, sim, claim):
    shop = recorded([2])
    sim.skip("110s")
    shop.fleet.refresh_now(2)
    assert claim().ids == [2]
    shop.fleet.remove([2])
    shop.fleet.add([2])
    sim.tick()
    assert (shop.calls, shop.fleet.describe(2).state) == ([], "new")
    sim.advance("15m")
    assert shop.sinces_of(2)[0] is None


def test_a_second_death_names_the_culprit_which_then_runs_alone(recorded, sim, store):
    ids = range(1, 150, 15)
    shop = recorded(ids, act=kill_on(76), retries=0)
    store.client.hset(f"{store.root}fleet:shop", "batch_size", 1000)
    run_despite_deaths(sim, 15)
    [flagged] = shop.fleet.errors()
    assert (flagged.id, flagged.last_success) == (76, None)
    assert "process died" in flagged.error
    assert {minute_of(shop.fleet.describe(each).last_success) for each in ids if each != 76} == {1}

    shop.calls.clear()
    run_despite_deaths(sim, 15)
    assert sorted(call.id for call in shop.calls) == list(ids)
    assert shop.fleet.describe(76).failures == 2

    shop.act = None
    sim.advance("15m")
    assert list(shop.fleet.errors()) == []


def test_reruns_share_a_task_as_their_batch_did_however_short_the_tick(
    recorded, sim, scheduler, store, claim, monkeypatch
):
    shop = recorded(range(1, 150, 15), act=lambda _: store.clock.wait(0.02, lambda _: False))
    sim.skip("1m")
    assert len(claim().ids) == 10
    sim.skip("40s")
    monkeypatch.setattr(Runtime, "time_slice", 0.01)
    run_refresh(scheduler._runtime(), "shop", 1, 0)
    assert len(shop.calls) == 10


def test_one_death_is_not_blamed_on_a_past_culprit_whose_last_call_did_not_kill(recorded, sim):
    shop = recorded([1], act=kill_on(1), retries=0)
    run_despite_deaths(sim, 15)
    shop.act = failing(1)
    sim.advance("15m")
    shop.act = kill_on(1)
    run_despite_deaths(sim, 1)
    shop.act = None
    sim.advance("2m")
    assert (shop.minutes_of(1)[-2:], shop.fleet.describe(1).state) == ([31, 32], "ok")


def test_a_stalled_fleet_takes_no_second_process_beside_one_that_it_has(recorded, sim, store):
    definition = recorded(range(1, 150, 15)).fleet._code.definition
    sim.skip("1m")
    stored = find_fleet(store, "shop")

    def claim_one():
        return claim_batch(stored, definition, ticket=0, room=1)[0]

    def time_out(claim):
        report_batch(stored, claim.holder, Report(number=1, stalls=1, batch_size=1))

    first, second = claim_one(), claim_one()
    time_out(first)
    third = claim_one()
    time_out(second)
    assert claim_one() is None
    time_out(third)
    assert claim_one()


def test_a_retry_held_by_a_dead_worker_is_restored(recorded, sim, claim):
    shop = recorded([1], act=failing(1))
    sim.tick()
    sim.skip("1m")
    assert claim().ids == [1]
    sim.tick()
    assert shop.minutes_of(1) == [1, 3]


def test_a_slow_call_gives_up_the_rest_of_its_batch(recorded, sim, store, claim):
    others = []

    def wait_until_the_rest_is_free(account):
        deadline = time.monotonic() + 10
        while account.id == 16 and not others and time.monotonic() < deadline:
            if found := claim():
                others.extend(found.ids)
                report_success(store, found)
            time.sleep(0.05)

    shop = recorded([1, 16, 31, 46], act=wait_until_the_rest_is_free)
    store.client.hset(f"{store.root}fleet:shop", "batch_size", 1000)
    sim.tick()
    assert (shop.ids_at(1), others) == ([1, 16], [31, 46])
    assert minute_of(shop.fleet.describe(16).last_success) == 1
    assert not store.client.exists(find_fleet(store, "shop").redis_key("records"))


def test_concurrent_edits_lose_nothing(recorded):
    fleet = recorded(range(0, 4000, 4), every="2m").fleet
    counts = []

    def edit(offset):
        counts.append(fleet.add(range(offset, 4000, 4)))
        counts.extend(fleet.add([each]) for each in range(4000 + offset, 4100, 4))
        counts.append(-fleet.remove(range(0, 2000, 4)))

    threads = [threading.Thread(target=edit, args=(offset,)) for offset in (1, 2, 3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    expected = [each for each in range(4100) if each % 4 or 2000 <= each < 4000]
    assert sorted(fleet) == expected
    assert len(fleet) == 1000 + sum(counts) == len(expected)


@pytest.mark.parametrize("one_at_a_time", [False, True])
def test_pages_are_joined_as_they_empty(recorded, store, one_at_a_time):
    ids = [f"{each:0100}" for each in range(400)]
    fleet = recorded(ids, id_type=str, every="1m").fleet
    leaving = [each for at, each in enumerate(ids) if at % 20]
    for some in [[each] for each in leaving] if one_at_a_time else [leaving]:
        fleet.remove(some)
    assert list(fleet) == ids[::20]
    assert store.client.hlen(find_fleet(store, "shop").redis_key("pages")) <= 2


def test_a_task_with_time_left_goes_on_to_the_next_slot(scheduler, recorded, sim):
    shop = recorded([1, 2, 3])
    sim.skip("3m")
    summary = run_refresh(scheduler._runtime(), "shop", 1, 0)
    assert [call.id for call in shop.calls] == [1, 2, 3]
    assert (summary.slot, summary.ok) == (1, 3)


def test_the_longer_time_slice_of_reruns_ends_with_them(
    recorded, sim, scheduler, store, claim, monkeypatch
):
    shop = recorded(range(1, 15), act=lambda _: store.clock.wait(0.02, lambda _: False))
    sim.skip("1m")
    assert claim().ids == [1]
    sim.skip("2m")
    monkeypatch.setattr(Runtime, "time_slice", 0.01)
    monkeypatch.setattr("acctsched.fleets.refresh.task._CATCH_UP_SECONDS", 0)
    run_refresh(scheduler._runtime(), "shop", 1, 0)
    assert [call.id for call in shop.calls] == [1, 2]


@pytest.mark.parametrize("has_other_tick", [False, True], ids=["alone", "among piled-up ticks"])
def test_a_run_whose_process_has_died_is_sent_ahead_of_the_fleets(
    scheduler, recorded, sim, has_other_tick
):
    order = []

    @scheduler.job("report", every="1d")
    def report():
        order.append("job")

    recorded([1], every="1m", act=lambda _: order.append("fleet"))
    runtime = scheduler._runtime()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runtime.host, "send_runs", lambda sent: order.extend(sent) or {})
        scheduler.run_now("report")
    ref = order.pop().ref
    own = {"run_id": ref.run_id, "task_id": "id", "retries": 0, "ticket": ref.ticket}
    runtime.store.run("jobs/claim_runs", lane=ref.lane, holder="dead", spacing=0, **own)
    if has_other_tick:
        runtime.store.run("control/begin_tick")
        sim.skip("5m")
        # After the outage, another tick has taken the run back, and has yet to send it.
        runtime.store.run("control/begin_tick")
        announce_definitions(runtime)
        runtime.store.run("jobs/collect_due")
        scheduler.tick()
    else:
        sim.tick()
    assert order == ["job", "fleet"]


@pytest.mark.parametrize("has_more", [False, True], ids=["caught up", "behind"])
def test_a_task_waits_for_its_last_calls_only_if_no_other_work_is_due(
    scheduler, sim, monkeypatch, has_more
):
    @scheduler.fleet("shop", every="15m")
    async def shop(account):
        await asyncio.sleep(0.3)

    shop.add([1, 2] if has_more else [1])
    sim.skip("2m")
    monkeypatch.setattr(_Refresh, "_has_time", lambda *_: False)
    summary = run_refresh(scheduler._runtime(), "shop", 1, 0)
    assert (summary.ok, summary.running) == ((0, 1) if has_more else (1, 0))


def test_a_tick_after_an_outage_makes_the_reruns_of_one_fleet_and_nothing_else(
    scheduler, recorded, sim
):
    def import_slowly(account):
        account.checkpoint("page 1")
        account._owner.time_out(0)  # With a new checkpoint, that is neither success nor failure.

    options = {"every": "1m", "queue": "celery", "act": import_slowly}
    fleets = [recorded([1, 2], name=name, **options) for name in "ab"]
    runtime, with_reruns = scheduler._runtime(), []
    run_tick(runtime)
    for each in fleets:
        each.fleet.refresh_now(1)
        claim_batch(each.fleet._lookup.stored(), each.fleet._code.definition, ticket=0, room=1)
    sim.skip("5m")
    run_tick(runtime, on_late_reruns=with_reruns.extend)
    request = SimpleNamespace(delivery_info={"exchange": "", "routing_key": "celery"})
    task = SimpleNamespace(app=scheduler.app, request=request, soft_time_limit=600)

    for expected in ("a", "b", None):
        summary = rerun_in_tick(runtime, task, with_reruns)
        assert (summary and summary.fleet) == expected
    assert [len(each.calls) for each in fleets] == [1, 1]


@pytest.mark.parametrize(
    ("options", "turns", "skipped"),
    [
        ({"every": "2m"}, [2, 4], 0),
        ({"every": "10m"}, [10], 0),
        ({"every": "1m"}, [1, 4], 2),
        ({"every": "2m", "missed": "skip"}, [2], 1),
        ({"every": "2m", "max_runs": 2}, [2], 1),
        ({"every": "2m", "options": {"expires": 600}}, [2], 1),
    ],
    ids=["made", "none skipped", "a later turn is due", "skip", "max_runs", "expires"],
)
def test_a_turn_that_was_skipped_for_a_run_is_made_if_that_run_is_given_up(
    scheduler, sim, options, turns, skipped
):
    messages, runtime = [], scheduler._runtime()

    @scheduler.job("report", **options)
    def report():
        pass

    def claim_and_die():
        ref = messages.pop().ref
        own = {"run_id": ref.run_id, "task_id": "id", "retries": 0, "ticket": ref.ticket}
        reply = runtime.store.run("jobs/claim_runs", lane=ref.lane, holder="x", spacing=0, **own)
        return Claim._make(json.loads(by_name(reply)["runs"])[0])

    runtime.host.send_runs = lambda sent: messages.extend(sent) or {}
    claims = []
    scheduler.tick()
    for _ in range(turns[0] + 3):
        sim.tick()
        claims += [claim_and_die()] if messages else []
    first_tries = [minute_of(to_datetime(each.turn)) for each in claims if each.attempt == 1]
    job = scheduler.describe("report")
    assert (first_tries, job.runs, job.skipped) == (turns, len(turns), skipped)
    assert "died or froze in each of 3 tries" in job.error


@pytest.mark.parametrize(("late_by", "batches"), [("0s", 1), ("1m", 3)])
def test_a_task_keeps_its_process_for_longer_while_its_fleet_is_behind(
    scheduler, recorded, sim, store, monkeypatch, late_by, batches
):
    shop = recorded([1, 16, 31], act=lambda _: store.clock.wait(0.02, lambda _: False))
    monkeypatch.setattr(Runtime, "time_slice", 0.01)
    monkeypatch.setattr(batch_sizes, "next_batch_size", lambda *_: 1)
    sim.skip("1m")
    sim.skip(late_by)
    run_refresh(scheduler._runtime(), "shop", 1, 0)
    assert len(shop.calls) == batches


def test_a_batch_whose_holder_has_gone_silent_runs_again_as_its_lease_ends(
    scheduler, recorded, sim, claim
):
    shop = recorded([1])
    sim.skip("1m")
    assert claim().ids == [1]
    sim.skip("20s")
    scheduler.tick()
    sim.advance("15s")
    assert shop.minutes_of(1) == [1.5]


def test_a_run_whose_holder_has_gone_silent_runs_again_as_its_lease_ends(scheduler, sim):
    work, runtime, messages = Work(scheduler, sim), scheduler._runtime(), []
    scheduler.schedule("report", work.task, at_step=0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runtime.host, "send_runs", lambda sent: messages.extend(sent) or {})
        scheduler.tick()
    ref = messages[0].ref
    own = {"run_id": ref.run_id, "task_id": "id", "retries": 0, "ticket": ref.ticket}
    runtime.store.run("jobs/claim_runs", lane=ref.lane, holder="dead", spacing=0, **own)
    sim.skip("20s")
    scheduler.tick()
    sim.advance("15s")
    assert work.minutes() == [0.5]


def test_a_lease_that_is_being_renewed_needs_no_alarm(scheduler, recorded, sim, claim):
    shop = recorded([1])
    sim.skip("1m")
    held = claim()
    sim.skip("20s")
    assert renew_batch(shop.fleet._lookup.stored(), held.holder)
    sim.skip("6s")  # One renewal is missed, and the second is due.
    scheduler.tick()
    assert not sim._host.timers
