"""Process faults, on real workers."""

import os
import signal
import time
from collections import Counter

import psutil
import pytest

from tests.support.shops import add_to_one_slot, ids_noted, scheduler_of, write_shop
from tests.support.waiting import wait_for


def start_one_sweep(deployment, count, body, options="", *worker_options, processes=2):
    write_shop(deployment, f'every="1h", {options}', body)
    worker = deployment.worker(*worker_options, processes=processes)
    deployment.beat()
    return *add_to_one_slot(scheduler_of(deployment), count, steps_ahead=2), worker


def sweep_is_done(fleet):
    return any(slot.last_swept for slot in fleet.slots()) and not fleet.status().running


def test_four_broken_accounts_are_flagged_and_the_other_996_refreshed(deployment):
    body = """
        position = account.id // 3600
        if position == 100:
            raise ValueError("no stock")
        while position == 300:
            try:
                time.sleep(60)
            except Exception:
                pass
        if position == 500:
            sys.exit(2)
        if position == 700:
            os.kill(os.getpid(), signal.SIGKILL)
        note(id=account.id)
    """
    fleet, ids, _ = start_one_sweep(deployment, 1000, body, 'timeout="1500ms", retries=0')
    wait_for(lambda: sweep_is_done(fleet), "the sweep to end", 60)
    reasons = {ids.index(each.id): each.error for each in fleet.errors()}
    assert "process died" in reasons.pop(700)
    assert reasons == {
        100: "ValueError: no stock",
        300: "Timed out after 1s500ms.",
        500: "SystemExit: 2",
    }
    assert set(ids) - set(ids_noted(deployment)) == {ids[at] for at in (100, 300, 500, 700)}


def test_calls_that_signals_cannot_stop_are_ended_with_their_process(deployment):
    body = """
        import ctypes
        note(id=account.id)
        while account.id // 3600 == 0:
            try:
                time.sleep(60)
            except BaseException:
                pass
        if account.id // 3600 == 1:
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
            ctypes.PyDLL(None).sleep(60)  # holds the GIL, so no heartbeat runs
    """
    fleet, ids, _ = start_one_sweep(deployment, 5, body, 'timeout="500ms", retries=0')
    wait_for(lambda: fleet.status().failing == 2, "both to be flagged", 60)
    assert fleet.describe(ids[0]).error == "Timed out after 500ms."
    assert "freeze" in fleet.describe(ids[1]).error
    assert set(ids_noted(deployment)) == set(ids)
    pids = {note["pid"] for note in deployment.notes() if note["id"] in ids[:2]}
    wait_for(lambda: not any(map(psutil.pid_exists, pids)), "their processes to be gone")


SLOW = "note(id=account.id); time.sleep(0.02)"


def test_a_killed_worker_loses_nothing_and_repeats_only_its_last_moments(deployment):
    fleet, ids, worker = start_one_sweep(deployment, 400, SLOW)
    wait_for(lambda: len(deployment.notes()) > 250, "the sweep to be under way")
    deployment.kill(worker)
    killed_at = time.time()
    deployment.worker()
    wait_for(lambda: sweep_is_done(fleet), "the sweep to end")
    calls = Counter(ids_noted(deployment))
    assert set(calls) == set(ids)
    assert all(note["at"] > killed_at - 2 for note in deployment.notes() if calls[note["id"]] > 1)
    assert list(fleet.errors()) == []


@pytest.mark.parametrize(
    ("pool", "send"), [("prefork", os.kill), ("prefork", os.killpg), ("solo", os.kill)]
)
def test_after_sigterm_nothing_is_repeated_and_no_lease_is_left(deployment, pool, send):
    fleet, ids, worker = start_one_sweep(deployment, 200, SLOW, "", "--pool", pool)
    wait_for(lambda: len(deployment.notes()) > 30, "the sweep to be under way")
    send(worker.pid, signal.SIGTERM)
    worker.wait(90)
    assert len(deployment.notes()) < len(ids)
    assert fleet.status().running == 0
    deployment.worker()
    wait_for(lambda: sweep_is_done(fleet), "the sweep to end")
    assert sorted(ids_noted(deployment)) == list(ids)
    assert list(fleet.errors()) == []


def test_a_stopping_worker_does_not_finish_its_turn_first(deployment):
    deployment.env["ACCTSCHED_TICK"] = "60s"
    fleet = write_shop(
        deployment, 'every="1h"', "note(id=account.id); time.sleep(0.1)", ids=range(90)
    )
    worker = deployment.worker(processes=1)
    for each in range(90):
        fleet.refresh_now(each)
    wait_for(deployment.notes, "a first call")
    worker.terminate()
    worker.wait(90)
    assert len(deployment.notes()) < 45


def test_a_call_longer_than_lease_and_period_overlaps_nothing_and_holds_up_no_one(deployment):
    body = """
        note(id=account.id, event="start")
        time.sleep(4.5 if account.id == 0 else 0)
        note(id=account.id, event="end")
    """
    write_shop(deployment, 'every="1s"', body, ids=range(5))
    deployment.worker()
    deployment.beat()
    wait_for(lambda: len(deployment.notes(id=0)) >= 3, "a second call")
    start, end, again = deployment.notes(id=0)[:3]
    assert [note["event"] for note in (start, end, again)] == ["start", "end", "start"]
    meanwhile = [
        n for n in deployment.notes(id=4, event="start") if start["at"] < n["at"] < end["at"]
    ]
    assert len(meanwhile) >= 2


def test_a_removal_stops_new_calls_within_two_seconds(deployment):
    fleet, ids, _ = start_one_sweep(deployment, 2000, SLOW)
    wait_for(lambda: len(deployment.notes()) > 100, "the sweep to be under way")
    fleet.remove(ids[:-1])
    removed_at = time.time()
    wait_for(lambda: sweep_is_done(fleet), "the sweep to end")
    assert all(note["at"] < removed_at + 2 for note in deployment.notes() if note["id"] != ids[-1])


def test_slow_accounts_of_one_slot_spread_over_every_process(deployment):
    body = "note(id=account.id); time.sleep(0.5)"
    fleet, _, _ = start_one_sweep(deployment, 16, body, processes=4)
    wait_for(lambda: sweep_is_done(fleet), "the sweep to end")
    assert len({note["pid"] for note in deployment.notes()}) == 4


def test_two_beats_and_purged_messages_lose_and_repeat_nothing(deployment, redis_server):
    body = "note(id=account.id, since=account.last_success)"
    write_shop(deployment, 'every="3s"', body, ids=range(30))
    deployment.worker()
    deployment.beat()
    deployment.beat()

    def purge_until_three_rounds():
        redis_server.client.delete("celery")
        return (
            min(
                Counter(
                    ids_noted(
                        deployment,
                    )
                ).get(each, 0)
                for each in range(30)
            )
            >= 3
        )

    wait_for(purge_until_three_rounds, "three rounds")
    for each in range(30):
        sinces = [note["since"] for note in deployment.notes(id=each)]
        assert len(set(sinces)) == len(sinces)


def test_a_tick_that_is_early_by_redis_clock_starts_its_slot_with_no_other_tick(deployment):
    write_shop(deployment, 'every="1h"')
    deployment.worker()
    scheduler = scheduler_of(deployment)
    fleet, [account] = add_to_one_slot(scheduler, 1, steps_ahead=2)
    due = fleet.describe(account).next_due.timestamp()
    wait_for(lambda: time.time() > due - 0.5, "the end of the step before")
    scheduler.app.send_task("acctsched.tick")
    [note] = wait_for(deployment.notes, "the refresh")
    assert note["at"] >= due


def test_only_ticks_queue_up_while_workers_are_off(deployment, redis_server):
    write_shop(deployment, 'every="2s"', ids=range(10))
    deployment.beat()
    wait_for(lambda: redis_server.client.llen("celery") >= 3, "a backlog")
    assert all(b"acctsched.tick" in each for each in redis_server.client.lrange("celery", 0, -1))


def test_a_worker_without_the_handler_leaves_the_work_to_one_that_has_it(deployment):
    write_shop(deployment, 'every="1s"', ids=range(5))
    deployment.worker(module=None)
    deployment.worker(processes=1)
    deployment.beat()
    wait_for(lambda: len(deployment.notes()) >= 15, "three rounds")
    assert scheduler_of(deployment).get_fleet("shop").status().failed == 0


def test_what_code_declares_comes_back_after_redis_restarts_empty(deployment, redis_server):
    write_shop(deployment, 'every="1s"')
    with (deployment.folder / "shop.py").open("a") as module:
        module.write('shop.source(every="1d")(lambda: [1, 2])')
    worker = deployment.worker()
    deployment.beat()
    wait_for(lambda: deployment.notes(id=2), "a first call")
    redis_server.stop()
    restarted = time.time()
    redis_server.start()
    wait_for(lambda: deployment.notes()[-1]["at"] > restarted + 0.5, "a call after the restart")
    deployment.wait_for_output(worker, "Redis has lost acctsched's data")
    status = scheduler_of(deployment).status()
    assert (status.fleets[0].accounts, bool(status.data_lost_at)) == (2, True)


def test_only_the_workers_main_process_keeps_its_imports_from_the_cycle_collector(deployment):
    source = """
        import gc
        import weakref

        from celery import signals
        from ledger import note

        from acctsched import scheduler

        class Cycle:
            def __init__(self):
                self.itself = self

        kept = [Cycle()]
        watched = [weakref.ref(kept[0]), weakref.ref(Cycle())]

        @signals.worker_ready.connect
        def look_in_worker(**_):
            note(where="worker", frozen=gc.get_freeze_count(), is_freed=watched[1]() is None)

        @scheduler.app.task(name="drop")
        def drop():
            kept.clear()
            gc.collect()
            note(where="task", is_freed=watched[0]() is None)
    """
    deployment.write("shop", source)
    deployment.worker()
    scheduler_of(deployment).app.send_task("drop")
    [in_task] = wait_for(lambda: deployment.notes(where="task"), "the task")
    [in_worker] = wait_for(lambda: deployment.notes(where="worker"), "the worker")
    assert in_task["is_freed"]
    assert in_worker["is_freed"]
    assert in_worker["frozen"] > 10_000
