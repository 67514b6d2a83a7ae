"""What surrounds a call: its context, the app's wrappers, `should_stop` and the log."""

import asyncio
import contextlib
import contextvars
import functools
import inspect
import time

import pytest

from acctsched import Account, Park, Quota, RetryAfter
from acctsched.errors import InvalidInput
from tests.support.fleets import minute_of
from tests.support.waiting import wait_for

tenant = contextvars.ContextVar("tenant", default=None)
every_caller = pytest.mark.parametrize("kind", ["inline", "threads", "async"])


def declare(scheduler, kind, act, ids=(1,), **options):
    """`act` is the handler. If it is a generator, each number that it yields is a sleep."""

    def sleeps(account):
        result = act(account)
        return result if inspect.isgenerator(result) else ()

    def plain(account):
        for seconds in sleeps(account):
            time.sleep(seconds)

    async def on_the_loop(account):
        for seconds in sleeps(account):
            await asyncio.sleep(seconds)

    options = {"every": "1m", "retries": 0, "concurrency": 1 if kind == "inline" else 2} | options
    fleet = scheduler.fleet("shop", **options)(on_the_loop if kind == "async" else plain)
    fleet.add(ids)
    return fleet


def record_errors(scheduler):
    """Declare a wrapper that lists what it catches, and swallows it."""
    seen = []

    @scheduler.around_call
    @contextlib.contextmanager
    def record(fleet_name, account):
        try:
            yield
        except Exception as error:
            seen.append(error)

    return seen


@every_caller
def test_a_call_keeps_its_own_context_and_one_on_a_thread_lacks_the_tasks(scheduler, sim, kind):
    seen = {}

    def act(account):
        before = tenant.get()
        tenant.set(account.id)
        yield 0.001
        seen[account.id] = before, tenant.get()

    declare(scheduler, kind, act, range(20))
    context = contextvars.copy_context()
    context.run(tenant.set, "task")
    context.run(sim.tick)
    inherited = None if "thread" in kind else "task"
    assert seen == {each: (inherited, each) for each in range(20)}
    assert context[tenant] == "task"


@every_caller
def test_the_first_wrapper_is_outermost_and_shares_the_calls_context(scheduler, sim, kind):
    steps = []

    @contextlib.contextmanager
    def note(name, fleet_name, account):
        steps.append((name, fleet_name, account.id))
        tenant.set(name)
        yield
        steps.append((name, tenant.get()))

    scheduler.around_call(functools.partial(note, "first"))
    scheduler.around_call(functools.partial(note, "second"))
    declare(scheduler, kind, lambda _: tenant.set(f"{tenant.get()}!"))
    sim.tick()
    entered = [("first", "shop", 1), ("second", "shop", 1)]
    assert steps == [*entered, ("second", "second!"), ("first", "second!")]


def test_a_wrapper_gets_the_list_of_a_bulk_call(scheduler, sim):
    given, handled = [], []
    scheduler.around_call(lambda _, accounts: contextlib.nullcontext(given.append(accounts)))
    declare(scheduler, "inline", handled.append, range(5), bulk=5)
    sim.tick()
    assert given == handled
    assert sum(map(len, given)) == 5


@every_caller
def test_a_swallowed_exception_still_fails_the_call_and_reaches_outer_wrappers(
    scheduler, sim, kind
):
    outer, inner = record_errors(scheduler), record_errors(scheduler)
    fleet = declare(scheduler, kind, lambda _: 1 / 0)
    sim.tick()
    assert [type(error) for error in outer + inner] == [ZeroDivisionError] * 2
    assert fleet.describe(1).last_success is None
    assert fleet.describe(1).error.startswith("ZeroDivisionError")


@every_caller
def test_a_wrapper_can_replace_an_exception(scheduler, sim, kind):
    @scheduler.around_call
    @contextlib.contextmanager
    def park(fleet_name, account):
        try:
            yield
        except ZeroDivisionError:
            raise Park("revoked") from None

    fleet = declare(scheduler, kind, lambda _: 1 / 0)
    sim.tick()
    assert fleet.describe(1).parked == "revoked"


@every_caller
def test_every_wrapper_sees_a_timeout_as_a_timeout_error(scheduler, sim, kind):
    outer, inner = record_errors(scheduler), record_errors(scheduler)

    def act(account):
        while not account.should_stop:
            yield 0.01

    fleet = declare(scheduler, kind, act, timeout="1s")
    sim.tick()
    wait_for(lambda: outer, "the call to end")
    assert [repr(error) for error in outer + inner] == ["TimeoutError('Timed out after 1s.')"] * 2
    assert fleet.describe(1).error == "Timed out after 1s."


@pytest.mark.parametrize(
    ("kind", "fault", "error"),
    [
        *[(kind, lambda: 1 / 0, "ZeroDivisionError") for kind in ("inline", "threads", "async")],
        ("inline", lambda: 5, "type int, which is no context manager"),
        ("inline", lambda: time.sleep(30), "Timed out"),
        ("threads", lambda: contextlib.nullcontext(time.sleep(1.5)), "Timed out"),
    ],
)
def test_a_faulty_wrapper_fails_that_call_alone(scheduler, sim, kind, fault, error):
    scheduler.around_call(lambda _, each: fault() if each.id == 2 else contextlib.nullcontext())
    fleet = declare(scheduler, kind, lambda _: None, [1, 2, 3], timeout="1s")
    sim.tick()
    assert error in fleet.describe(2).error
    assert [each for each in (1, 2, 3) if fleet.describe(each).last_success] == [1, 3]


def generator(fleet_name, account):
    yield


async def coroutine(fleet_name, account):
    return contextlib.nullcontext()


async def async_generator(fleet_name, account):
    yield


def one_parameter(account):
    yield


def no_result(fleet_name, account):
    if account:
        return
    print(fleet_name)


class Manager:
    def __init__(self, fleet_name=None, account=None):
        pass

    def __enter__(self):
        pass

    def __exit__(self, *error):
        pass

    def __call__(self, fleet_name, account):
        return self

    @contextlib.contextmanager
    def method(self, fleet_name, account):
        yield


class AsyncManager:
    async def __aenter__(self):
        pass


def given_a_client(function):
    @functools.wraps(function)
    def call(*args):
        return function(*args, "client")

    return call


@pytest.mark.parametrize(
    ("wrapper", "fix"),
    [
        (generator, "Put @contextmanager just above"),
        (coroutine, "Use a plain def"),
        (contextlib.asynccontextmanager(async_generator), "Use a plain def"),
        (AsyncManager, "__enter__ and __exit__ instead"),
        (contextlib.contextmanager(one_parameter), "two parameters"),
        (lambda fleet_name, account, more: Manager(), "two parameters"),
        (no_result, "returns nothing"),
        (contextlib.contextmanager(no_result), "yield where the call is to run"),
        (contextlib.nullcontext(), "takes a function"),
    ],
)
def test_a_wrapper_of_the_wrong_shape_is_refused_with_its_fix(scheduler, wrapper, fix):
    with pytest.raises(InvalidInput, match=fix):
        scheduler.around_call(wrapper)


def test_any_callable_that_returns_a_context_manager_is_a_wrapper(scheduler, sim):
    for wrapper in (
        Manager,
        Manager(),
        Manager().method,
        lambda *_: Manager(),
        lambda fleet_name, account: Manager() if account else None,
        given_a_client(lambda fleet_name, account, client: Manager()),
    ):
        assert scheduler.around_call(wrapper) is wrapper
    fleet = declare(scheduler, "inline", lambda _: None)
    sim.tick()
    assert fleet.describe(1).last_success


@every_caller
def test_a_call_that_stops_for_a_pause_goes_on_from_its_cursor(scheduler, sim, kind):
    calls = []

    def act(account):
        calls.append((account.cursor, account.last_success, account.should_stop))
        if not account.cursor:
            fleet.pause()
            account.cursor = "stopped" if account.should_stop else "missed"

    fleet = declare(scheduler, kind, act, [99], every="30d", first_run="now")
    sim.tick()
    stopped = fleet.describe(99)
    assert (stopped.last_success, stopped.failures, stopped.cursor) == (None, 0, "stopped")
    sim.advance("3m")
    fleet.resume()
    sim.tick()
    assert calls == [(None, None, False), ("stopped", None, False)]
    # The refresh dates from its first call, or it would hide what changed during the pause.
    assert minute_of(fleet.describe(99).last_success) == 0


@pytest.mark.parametrize("change", ["park", "remove"])
def test_only_the_account_that_is_parked_or_removed_should_stop(scheduler, sim, change):
    seen = {}

    def act(account):
        if account.id == 1:
            fleet.park(1, "closed") if change == "park" else fleet.remove([1])
        seen[account.id] = account.should_stop

    fleet = declare(scheduler, "inline", act, [1, 2])
    sim.tick()
    assert seen == {1: True, 2: False}
    assert fleet.describe(2).last_success


def test_a_call_that_never_reads_should_stop_succeeds_through_a_pause(scheduler, sim):
    fleet = declare(scheduler, "inline", lambda _: fleet.pause())
    sim.tick()
    assert fleet.describe(1).last_success


def test_a_bulk_call_that_stops_for_one_account_is_repeated_for_the_others(scheduler, sim):
    finished = []

    def act(accounts):
        for account in accounts:
            if account.id == 2:
                fleet.park(2, "closed")
            if account.should_stop:
                return
            finished.append(account.id)

    fleet = declare(scheduler, "inline", act, [1, 2, 3], bulk=3, every="1h", first_run="now")
    sim.advance("30s")
    assert finished == [1, 1, 3]
    assert fleet.describe(2).last_success is None


def test_a_test_can_set_should_stop_on_its_own_account():
    account = Account(1)
    assert account.should_stop is False
    account.should_stop = True
    assert account.should_stop is True


@every_caller
def test_a_failures_record_has_its_fleet_and_account(scheduler, sim, kind, caplog):
    declare(scheduler, kind, lambda _: 1 / 0, [7])
    sim.tick()
    assert [(record.fleet, record.account_id) for record in caplog.records] == [("shop", 7)]


def test_parks_are_logged_within_a_bound_over_time_and_the_rest_counted(scheduler, sim, caplog):
    def act(account):
        raise Park("revoked")

    fleet = declare(scheduler, "inline", act, [], every="1h")
    for each in range(25):
        fleet.add([each])
        fleet.refresh_now(each)
        sim.advance("1s")
    assert [record.account_id for record in caplog.records] == list(range(10))
    sim.advance("1h")
    wait_for(lambda: len(caplog.records) == 11, "the count")
    assert caplog.messages[-1] == (
        "Account 24 of fleet 'shop' was parked by its handler: revoked"
        " (14 more like this were not logged.)"
    )


@pytest.mark.parametrize(
    ("scope", "held"),
    [
        ("account", []),
        ("quota", ["the fleet's calls"]),
        (Quota("api", rate="9/s"), ["quota 'api'"]),
        (Quota("api", rate="9/s").per("hunter2"), ["a key of quota 'api'"]),
    ],
)
def test_a_hold_is_logged_once_for_a_call(scheduler, sim, caplog, scope, held):
    def act(accounts):
        raise RetryAfter("5m", scope=scope)

    declare(scheduler, "inline", act, [1, 2, 3], bulk=3)
    sim.tick()
    lines = [f"Account 1 of fleet 'shop' put {each} on hold for 5m." for each in held]
    assert caplog.messages == lines
    assert all(record.fleet == "shop" for record in caplog.records)
