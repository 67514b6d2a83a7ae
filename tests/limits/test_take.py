"""`take` outside any fleet: in ordinary code, Celery tasks and jobs."""

import asyncio
import contextlib
import copy
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from unittest.mock import Mock, patch

import pytest

from acctsched import Quota, RetryAfter, current_run
from acctsched.errors import InvalidInput, NotFound, StoreUnavailable
from acctsched.limits.permits import take_permits
from acctsched.limits.requests import Reply, TakeRequests
from acctsched.runtime.host import Runtime
from tests.support.fleets import EPOCH, most_in_any_window, new_scheduler
from tests.support.waiting import wait_for


def seconds(sim):
    return (sim.now - EPOCH).total_seconds()


def refusal(scheduler, *quotas, **options):
    with pytest.raises(RetryAfter) as raised, scheduler.take(*quotas, **{"wait": 0} | options):
        pass
    return raised.value


def take(scheduler, *quotas, times=1, **options):
    for _ in range(times):
        with scheduler.take(*quotas, **options):
            pass


def test_an_idle_cap_serves_a_burst_at_once_and_then_nothing_for_its_window(scheduler, sim):
    api = Quota("api", cap="10/d")
    take(scheduler, api, times=10)
    assert seconds(sim) == 0
    error = refusal(scheduler, api, wait="5s")
    assert timedelta(days=1) <= error.delay < timedelta(days=1, seconds=2)
    assert "'api' is at its cap limit" in str(error)
    sim.skip(error.delay)
    take(scheduler, api, times=10, wait=0)


def test_a_rate_spaces_takes_by_their_cost(scheduler, sim):
    api, starts = Quota("api", rate="10/s"), []
    for cost in (1, 5, 1):
        with scheduler.take(api, cost=cost):
            starts.append(seconds(sim))
    assert starts == pytest.approx([0, 0.1, 0.6], abs=0.02)


def test_a_heavy_take_waits_until_the_window_has_room_for_all_of_it(scheduler, sim):
    api = Quota("api", rate="10/s")
    take(scheduler, api, times=9)
    last_light = seconds(sim)
    with scheduler.take(api, cost=10):
        assert seconds(sim) >= last_light + 1


def test_a_take_takes_from_all_its_quotas_or_from_none(scheduler, sim):
    wide, narrow = Quota("wide", cap="10/h", in_flight=1), Quota("narrow", cap="1/h")
    take(scheduler, wide, narrow)
    assert "'narrow'" in str(refusal(scheduler, wide, narrow))
    found = scheduler.quota("wide")
    assert (found.cap_used, found.running) == (1, 0)


@pytest.mark.parametrize("other", ["b", "A", "a\t", "a\x01b", "", "\udc80", "a\\t", "é" * 128, -1])
def test_each_key_has_its_own_allowance(scheduler, sim, other):
    host = Quota("host", cap="1/h")
    take(scheduler, host.per("a"), host, host.per(other), wait=0)
    refusal(scheduler, host.per(other))
    assert scheduler.quota("host", key=other).cap_used == 1
    assert [each.key for each in scheduler.quota("host").crowded] == [str(other)]


def test_an_integer_and_its_digits_are_one_key(scheduler, sim):
    host = Quota("host", cap="1/h")
    take(scheduler, host.per(42))
    refusal(scheduler, host.per("42"))


def test_callers_that_are_put_off_each_get_their_own_time(scheduler, sim):
    api = Quota("api", rate="1/m")
    take(scheduler, api)
    delays = [refusal(scheduler, api).delay.total_seconds() for _ in range(3)]
    assert delays == pytest.approx([60.3, 120.6, 180.9], abs=0.2)
    sim.skip("61s")
    take(scheduler, api, wait=0)  # Those times keep nobody waiting, as they may never be used.


def test_a_place_is_held_until_the_block_ends_however_it_ends(scheduler, sim):
    lock = Quota("token", in_flight=1)
    with pytest.raises(KeyError), scheduler.take(lock.per(7)):  # noqa: PT012
        assert "in_flight" in str(refusal(scheduler, lock.per(7)))
        take(scheduler, lock.per(8), wait=0)
        raise KeyError
    take(scheduler, lock.per(7), wait=0)


def test_a_nested_take_of_one_lock_gives_up_after_its_wait(scheduler, sim):
    lock = Quota("token", in_flight=1)
    with scheduler.take(lock):
        refusal(scheduler, lock, wait=0.2)
    assert seconds(sim) == pytest.approx(0.2, abs=0.02)
    assert scheduler.quota("token").waiting == 0


def test_callers_that_take_two_locks_in_opposite_order_wait_no_longer_than_wait(redis_server):
    scheduler = new_scheduler(acctsched_redis_url=redis_server.url)
    lock, both_hold_one = Quota("token", in_flight=1), threading.Barrier(2)

    def work(first, second):
        with scheduler.take(lock.per(first)):
            both_hold_one.wait(10)
            began = time.monotonic()
            try:
                take(scheduler, lock.per(second), wait=0.5)
            except RetryAfter:
                return "put off", time.monotonic() - began
            return "granted", time.monotonic() - began

    with ThreadPoolExecutor(2) as threads:
        outcomes, waits = zip(*threads.map(work, "ab", "ba"), strict=True)
    assert "put off" in outcomes
    assert 0.49 < max(waits) < 1
    take(scheduler, lock.per("a"), lock.per("b"), wait=0)


def test_waiters_get_a_lock_in_the_order_that_they_came(scheduler, sim):
    lock, order = Quota("token", in_flight=1), []

    async def work(number):
        async with scheduler.take(lock, wait="1m"):
            order.append(number)
            await asyncio.sleep(0.002)
            assert order[-1] == number

    async def main():
        await asyncio.gather(*map(work, range(15)))

    asyncio.run(main())
    assert order == list(range(15))


def test_light_takes_do_not_starve_a_heavy_one(scheduler, sim):
    api, order = Quota("api", cap="4/s"), []
    for _ in range(4):
        take(scheduler, api)
        sim.skip(timedelta(milliseconds=200))

    async def work(cost):
        async with scheduler.take(api, cost=cost, wait="1m"):
            order.append(cost)

    async def main():
        await asyncio.gather(*map(work, [4, 1, 1, 1, 1]))

    asyncio.run(main())
    assert order == [4, 1, 1, 1, 1]


def test_a_cancelled_waiter_keeps_no_place(scheduler, sim):
    lock = Quota("token", in_flight=1)

    async def wait_for_it():
        async with scheduler.take(lock, wait="1m"):
            pytest.fail("The lock was taken twice.")

    async def main():
        async with scheduler.take(lock):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(wait_for_it(), 0.05)
        async with scheduler.take(lock, wait=0):
            pass

    asyncio.run(main())
    assert scheduler.quota("token").running == 0


def test_a_hold_stops_one_key_or_all_until_it_ends_or_is_ended(scheduler, sim):
    host = Quota("host", rate="100/s")
    with pytest.raises(RetryAfter), scheduler.take(host.per("a")):
        raise RetryAfter(60, scope=host.per("a"))
    assert refusal(scheduler, host.per("a")).delay == timedelta(seconds=60)
    assert scheduler.quota("host", key="a").limited_by == "hold"
    with pytest.raises(RetryAfter), scheduler.take(host.per("b"), wait=0):
        raise RetryAfter(30, scope=host)
    assert "on hold" in str(refusal(scheduler, host.per("c")))
    sim.skip("30s")
    take(scheduler, host.per("c"), wait=0)
    scheduler.end_hold("host", key="a")
    take(scheduler, host.per("a"), wait=0)


def test_an_override_for_a_key_outranks_one_for_the_quota(scheduler, sim):
    host = Quota("host", cap="1/h")
    scheduler.set_limit("host", cap="2/h")
    scheduler.set_limit("host", key="big", cap="5/h")
    for key, allowed in {"small": 2, "big": 5}.items():
        take(scheduler, host.per(key), times=allowed, wait=0)
        refusal(scheduler, host.per(key))
    assert scheduler.quota("host").key_overrides == 1
    scheduler.set_limit("host", key="big")
    assert scheduler.quota("host", key="big").cap == "2/h"
    with pytest.raises(NotFound, match="Did you mean 'host'"):
        scheduler.set_limit("hosts", key="big", cap="1/h")


@pytest.mark.parametrize("cost", [0, -1, float("nan"), float("inf"), "1", True, None])
def test_a_cost_must_be_a_positive_number(scheduler, sim, cost):
    with pytest.raises(InvalidInput, match="above zero"):
        scheduler.take(Quota("api", rate="1/s"), cost=cost)


@pytest.mark.parametrize("limit", ["rate", "cap"])
def test_a_cost_that_can_never_fit_is_refused_with_the_fix(scheduler, sim, limit):
    api = Quota("api", **{limit: "10/m"})
    with pytest.raises(InvalidInput, match=f"never fit the {limit}.*Split the request"):
        take(scheduler, api, cost=11)
    scheduler.set_limit("api", **{limit: "11/m"})
    take(scheduler, api, cost=11)


@pytest.mark.parametrize(
    ("key", "fix"),
    [("é" * 129, "hash"), (None, "str"), (1.5, "str"), (True, "str"), (10**300, "hash")],
)
def test_a_bad_key_is_refused_with_the_fix(key, fix):
    with pytest.raises(InvalidInput, match=fix):
        Quota("host", rate="1/s").per(key)


def test_two_definitions_of_one_name_are_refused(scheduler, recorded):
    recorded(quota=Quota("api", rate="1/s"))
    with pytest.raises(InvalidInput, match="Share one, or rename one"):
        scheduler.take(Quota("api", rate="2/s").per("a"))
    take(scheduler, Quota("api", rate="1/1s"))


def test_a_key_stays_out_of_errors_and_is_masked_in_status(scheduler, sim):
    key = "https://user:hunter2secret@example.com"
    host = Quota("host", cap="1/h")
    take(scheduler, host.per(key))
    errors = refusal(scheduler, host.per(key)), RetryAfter(1, scope=host.per(key))
    assert "hunter2secret" not in f"{errors} {errors[0]} {errors[1]} {scheduler.quotas()}"


def test_a_refusal_survives_the_copy_that_celery_makes_of_an_error(scheduler, sim):
    api = Quota("api", cap="1/h")
    take(scheduler, api)
    error = refusal(scheduler, api)
    assert copy.deepcopy(error).delay == error.delay


def test_without_redis_nothing_goes_through(redis_server):
    scheduler = new_scheduler(acctsched_redis_url=redis_server.url)
    api = Quota("api", rate="1000/s")
    take(scheduler, api)
    redis_server.stop()
    with pytest.raises(StoreUnavailable), scheduler.take(api):
        pytest.fail("It went through unmetered.")


def test_threads_share_a_lock_and_idle_keys_leave_nothing_in_redis(redis_server):
    scheduler = new_scheduler(acctsched_redis_url=redis_server.url)
    lock, inside, peaks = Quota("token", cap="1000/s", in_flight=1), [], []

    def work(number):
        for key in range(20):
            with scheduler.take(lock.per(key % 2)):
                inside.append(key % 2)
                peaks.append(inside.count(key % 2))
                threading.Event().wait(0.001)
                inside.remove(key % 2)

    threads = [threading.Thread(target=work, args=[number]) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert peaks == [1] * 80
    client = scheduler._runtime().store.client
    of_keys = [key for key in client.scan_iter() if "\t" in key or "crowded" in key]
    assert of_keys
    assert all(0 < client.pttl(key) < 5000 for key in of_keys)


@pytest.mark.parametrize("made", [Runtime, TakeRequests])
def test_threads_whose_takes_are_the_first_share_one_holder(redis_server, monkeypatch, made):
    scheduler = new_scheduler(acctsched_redis_url=redis_server.url)
    both_are_making, make = threading.Barrier(2), made.__init__

    def make_together(*args):
        both_are_making.wait(10)
        make(*args)

    monkeypatch.setattr(made, "__init__", make_together)
    find = scheduler._runtime if made is Runtime else lambda: TakeRequests.of(runtime)
    runtime = None if made is Runtime else scheduler._runtime()
    with ThreadPoolExecutor(2) as threads:
        first, second = threads.map(lambda _: find(), range(2))
    # A place that one holder took and another was told to free would be renewed for good.
    assert first is second is find()


@pytest.mark.parametrize(("limit", "done_by"), [("rate", 245), ("cap", 185)])
def test_runs_that_are_put_off_come_back_once_without_failing(scheduler, sim, limit, done_by):
    api, tries, served = Quota("api", **{limit: "5/m"}), [], []

    @scheduler.app.task(shared=False)
    def send(number):
        tries.append(current_run().attempt)
        with scheduler.take(api, wait=1):
            served.append((number, seconds(sim)))

    sim.deploy(scheduler)
    for number in range(20):
        scheduler.call_soon(send, number)
    sim.advance("5m")
    numbers, times = zip(*served, strict=True)
    assert sorted(numbers) == list(range(20))
    assert (max(tries), most_in_any_window(times, 60)) == (2, 5)
    assert max(times) < done_by
    assert not list(scheduler.failing_jobs())


def test_a_job_can_put_itself_off_and_hold_a_key(scheduler, sim):
    host, times = Quota("host", rate="10/s"), []

    @scheduler.app.task(shared=False)
    def send():
        times.append(seconds(sim))
        if len(times) == 1:
            raise RetryAfter(90, scope=host.per("a"))

    name = scheduler.call_soon(send)
    sim.advance("1m")
    assert scheduler.quota("host", key="a").limited_by == "hold"
    sim.advance("1m")
    assert times == [0, 90]
    assert [run.state for run in scheduler.describe(name).history] == ["done"]


def test_a_place_that_could_not_be_freed_is_freed_at_the_next_renewal(redis_server, monkeypatch):
    scheduler = new_scheduler(acctsched_redis_url=redis_server.url, acctsched_lease="10s")
    lock, store = Quota("token", in_flight=1), scheduler._runtime().store
    with monkeypatch.context() as outage, scheduler.take(lock):
        outage.setattr(store, "run", Mock(side_effect=StoreUnavailable("It is down.")))
    wait_for(lambda: not scheduler.quota("token").running, "the place to be freed", 5)


def test_an_async_take_raises_at_once_if_no_thread_can_start(redis_server, monkeypatch):
    scheduler = new_scheduler(acctsched_redis_url=redis_server.url)

    async def work():
        async with asyncio.timeout(2) as limit:
            with pytest.raises(RuntimeError, match="No thread"):
                await scheduler.take(Quota("api", cap="2/s")).__aenter__()
            assert not limit.expired()

    monkeypatch.setattr(threading.Thread, "start", Mock(side_effect=RuntimeError("No thread.")))
    asyncio.run(work())


@pytest.mark.parametrize("is_cut_off", [False, True], ids=["connected", "cut off meanwhile"])
def test_a_block_that_starts_late_is_counted_from_its_real_start(
    redis_server, monkeypatch, is_cut_off
):
    scheduler = new_scheduler(acctsched_redis_url=redis_server.url)
    api, starts, store = Quota("api", cap="2/s"), [], scheduler._runtime().store
    run = store.run

    def run_unless_late(script, **named):
        if is_cut_off and named["postponed"]:
            raise StoreUnavailable("It is down.")
        return run(script, **named)

    monkeypatch.setattr(store, "run", run_unless_late)

    async def work():
        with contextlib.suppress(StoreUnavailable):
            async with scheduler.take(api):
                starts.append(time.monotonic())

    async def main():
        await work()
        await asyncio.sleep(1.1)
        tasks = [asyncio.create_task(work()) for _ in range(4)]
        for _ in ("the tasks ask", "the loop hands their takes to the thread"):
            await asyncio.sleep(0)
        threading.Event().wait(0.3)  # The loop is blocked while the first two are granted.
        await asyncio.gather(*tasks)

    asyncio.run(main())
    assert most_in_any_window(starts, 1) <= 2
    assert is_cut_off or len(starts) == 5


@pytest.mark.parametrize("other_starts", [[2], [0.3, 2], [0.1, 1, 2]])
def test_a_grant_that_is_postponed_after_other_takes_keeps_its_own_time(
    scheduler, sim, other_starts
):
    api = Quota("api", cap=f"{1 + len(other_starts)}/10s")
    with (late := scheduler.take(api)):
        request, grant = late._request, late._request.reply.value
    for start in other_starts:
        sim.skip(timedelta(seconds=start - seconds(sim)))
        take(scheduler, api)
    requests = TakeRequests.of(scheduler._runtime())
    with patch.object(requests.clock, "monotonic", lambda: grant.expires + 0.07):
        requests.postpone(request, grant, answer := Reply(None))
    answer.wait()
    assert refusal(scheduler, api).refusal.limit == "cap"
    starts = [0.3, *other_starts]
    for edge in sorted(set(starts)):
        for instant in (edge + 10, edge + 10.1):
            sim.skip(timedelta(seconds=instant - seconds(sim)))
            in_window = sum(start + 10 >= instant for start in starts)
            assert scheduler.quota("api").cap_used == in_window


@pytest.mark.parametrize("text", ["100/90s", "5/25h", "1/61m"])
def test_a_window_need_not_be_one_round_unit(scheduler, sim, text):
    take(scheduler, Quota("api", rate=text, cap=text))
    assert (scheduler.quota("api").rate, scheduler.quota("api").cap) == (text, text)


@pytest.mark.parametrize("is_heard", [True, False], ids=["heard", "lost"])
def test_a_slow_process_gives_back_the_time_that_its_grant_did_not_need(
    scheduler, sim, monkeypatch, is_heard
):
    api, requests = Quota("api", cap="2/s"), TakeRequests.of(scheduler._runtime())
    take(scheduler, api)
    monkeypatch.setattr(requests._slack, "seconds", lambda now: 0.4)
    if not is_heard:
        monkeypatch.setattr(requests, "note_start", lambda *_: None)
    take(scheduler, api)
    refusal(scheduler, api)
    sim.skip(timedelta(seconds=1))
    assert scheduler.quota("api").cap_used == 2
    sim.skip(timedelta(seconds=0.1))
    assert scheduler.quota("api").cap_used == (0 if is_heard else 1)


def test_a_grant_that_expires_while_its_start_is_reported_is_not_used(scheduler, sim, monkeypatch):
    api, requests = Quota("api", cap="3/s"), TakeRequests.of(scheduler._runtime())
    take(scheduler, api)
    monkeypatch.setattr(requests._slack, "seconds", lambda now: 0.1)
    note_start, delays = requests.note_start, [0.3]

    def note_slowly(*arguments):
        note_start(*arguments)
        sim.skip(timedelta(seconds=delays.pop() if delays else 0))

    monkeypatch.setattr(requests, "note_start", note_slowly)
    take(scheduler, api)
    sim.skip(timedelta(seconds=0.9))
    assert scheduler.quota("api").cap_used == 1


def test_a_grant_is_not_postponed_into_room_that_a_fleet_has_booked(redis_server):
    scheduler = new_scheduler(acctsched_redis_url=redis_server.url)
    api, store = Quota("api", cap="1/s"), scheduler._runtime().store
    scheduler.fleet("shop", every="1h", quota=api)(print).add([1])
    with (late := scheduler.take(api)):
        request = late._request
    counts = {"running": 0, "wanted": 1, "concurrency": 1, "within": 1100}
    assert take_permits(store, "shop", holder="fleet", **counts).granted == 1
    requests, grant = TakeRequests.of(scheduler._runtime()), request.reply.value
    wait_for(lambda: time.monotonic() > grant.expires, "the grant to expire")
    requests.postpone(request, grant, answer := Reply(None))
    answer.wait()
    assert answer.value is None


def test_a_grant_is_not_postponed_into_a_hold(scheduler, sim):
    api = Quota("api", cap="10/s")
    with (late := scheduler.take(api)):
        request = late._request
    with pytest.raises(RetryAfter), scheduler.take(api):
        raise RetryAfter(60, scope=api)
    TakeRequests.of(scheduler._runtime()).postpone(
        request, request.reply.value, answer := Reply(None)
    )
    answer.wait()
    assert answer.value is None
