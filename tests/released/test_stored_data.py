"""The store and the backup of release 0.1.0, opened on a manual clock where that one stopped."""

from collections import Counter, defaultdict

import pytest

from acctsched.testing import simulate
from tests.released.dumps import load_keys
from tests.released.expected import (
    ACCOUNTS,
    BACKUP,
    BURST,
    NEXT_CALLS,
    PRICES,
    STOPPED,
    STORE,
    second,
)
from tests.released.shop import declare
from tests.support.fleets import new_scheduler

pytestmark = pytest.mark.filterwarnings(r"ignore:\s*The 'queue' task attribute")

only_the_store = pytest.mark.parametrize("origin", ["store"])


class Upgrade:
    """The released data, before any new worker has started."""

    def __init__(self, scheduler, sim):
        self.scheduler, self.sim = scheduler, sim
        self.fleet_that_fails = None
        self.first_calls = {}
        self.call_times = defaultdict(list)
        self.run_times = defaultdict(list)
        self.run_kwargs = {}

    def run_on(self, duration):
        self.scheduler = declare(self._refresh, self._run, lambda: [*range(1, 7), 101, 102])
        self.sim.deploy(self.scheduler)
        self.sim.advance(duration)

    def fleet(self, name):
        return self.scheduler.get_fleet(name)

    def _refresh(self, fleet, account):
        received = second(account.last_success), account.failures, account.cursor
        self.first_calls.setdefault((fleet, account.id), received)
        self.call_times[fleet, account.id].append(int(second(self.sim.now)))
        if fleet == self.fleet_that_fails:
            raise ConnectionError("provider down")

    def _run(self, job, **kwargs):
        self.run_times[job].append(int(second(self.sim.now)))
        self.run_kwargs[job] = kwargs


@pytest.fixture(params=["store", "backup"])
def origin(request):
    return request.param


@pytest.fixture
def upgrade(origin, shared_redis):
    scheduler = new_scheduler(acctsched_tick="1s")
    with simulate(scheduler, start=STOPPED, redis_url=shared_redis.url) as sim:
        if origin == "backup":
            restored = scheduler.restore(BACKUP)
            assert (restored.fleets, restored.accounts, restored.jobs) == (9, 80, 18)
        else:
            client, root = sim._store.client, sim._store.root
            # What the simulation wrote as it started is newer than the release.
            for key in client.keys(f"{root}*"):
                client.delete(key)
            load_keys(client, root, STORE)
        yield Upgrade(scheduler, sim)


def test_accounts_keep_their_state_last_success_failures_and_cursor(upgrade):
    assert {
        (fleet.name, each.id): (each.state, second(each.last_success), each.failures, each.cursor)
        for fleet in upgrade.scheduler.fleets()
        for each in map(fleet.describe, fleet)
    } == ACCOUNTS


def test_errors_parks_and_waits_keep_their_reasons_and_times(upgrade):
    orders = upgrade.fleet("orders")
    (failing,) = orders.errors()
    assert (failing.id, failing.error) == (2, "ValueError: no such shop")
    assert (second(failing.failed_at), second(failing.next_due)) == (11, 13)
    assert second(orders.describe(5).not_before) == 19
    assert second(orders.describe(6).next_due) == 12
    assert {(cause.error, cause.parked, *cause.ids) for cause in orders.causes()} == {
        ("ValueError: no such shop", False, 2),
        ("Token revoked.", True, 3),
        ("Unpaid invoice.", True, 4),
    }
    assert upgrade.fleet("feeds").describe(4).error == "Timed out after 1s."


def test_fleets_keep_their_counts_pause_and_quota_override(upgrade):
    status = upgrade.scheduler.status()
    assert {
        each.name: (each.slots, each.accounts, each.refreshed, each.failed, each.paused)
        for each in status.fleets
    } == {
        "archives": (4, 2, 6, 0, None),
        "devices": (4, 4, 12, 0, None),
        "feeds": (4, 2, 5, 1, None),
        "imports": (4, 6, 10, 0, None),
        "ledgers": (4, 2, 4, 0, "Closing the books."),
        "orders": (4, 8, 15, 2, None),
        "prices": (4, 50, 100, 50, None),
        "reports": (4, 2, 6, 0, None),
        "tenants": (4, 4, 9, 0, None),
    }
    upgrade.run_on("0s")
    (quota,) = upgrade.scheduler.quotas()
    assert (quota.name, quota.rate, quota.in_flight) == ("partner", "50/s", 5)
    assert quota.overridden


def test_jobs_keep_their_state_next_turn_and_history(upgrade):
    jobs = {job.args[0] if job.args else job.name: job for job in upgrade.scheduler.jobs()}
    assert {
        name: (
            job.state,
            second(job.next_due),
            job.runs,
            [(run.state, second(run.started)) for run in job.history],
        )
        for name, job in jobs.items()
    } == {
        "one-off": ("pending", 18, 0, []),
        "delayed": ("pending", 12.5, 0, []),
        "cron": ("pending", 20, 0, []),
        "interval": ("pending", 15, 2, [("done", 10), ("done", 5)]),
        "heartbeat": ("pending", 15, 2, [("done", 10), ("done", 5)]),
        "orders.source": ("pending", 3600, 1, [("done", 1)]),
        "untracked": ("pending", 16, 1, [("sent", 8)]),
        "paused": ("paused", None, 1, [("done", 5)]),
        "done": ("done", None, 1, [("done", 2)]),
        "failed": ("error", None, 1, [("error", 3)]),
        "failing": ("error", 14, 1, [("error", 7)]),
        "backing-off": ("error", 13, 1, [("error", 11), ("error", 10)]),
        "running": ("running", None, 1, []),
        **dict.fromkeys(BURST, ("running", None, 1, [])),
    }
    assert jobs["cron"].schedule == "At 10:00 every day (Europe/Paris)"
    assert jobs["paused"].skipped == 1
    assert {name for name, job in jobs.items() if job.declared} == {"heartbeat", "orders.source"}
    assert {job.name: job.error for job in upgrade.scheduler.failing_jobs()} == dict.fromkeys(
        ["failed", "failing", "backing-off"], "RuntimeError: disk full"
    )


@only_the_store
def test_work_in_progress_is_still_reported(upgrade):
    scheduler = upgrade.scheduler
    (sweep,) = upgrade.fleet("imports").running()
    assert (sweep.slot, second(sweep.since), sweep.stuck) == (2, 10, False)
    (call,) = upgrade.fleet("feeds").running()
    assert (call.ids, second(call.since), call.stuck) == ([4], 12, True)
    assert scheduler.quotas()[0].running == 1
    assert upgrade.fleet("prices").status().breaker == "open"
    assert upgrade.fleet("reports").status().waits_for == "copy"
    assert [job.name for job in scheduler.running_jobs()] == ["running"]
    assert scheduler.status().jobs.waiting == 7
    assert scheduler.waiting_queues() == {"shop": STOPPED}


@only_the_store
def test_workers_readings_and_tracebacks_are_still_reported(upgrade):
    (worker,) = upgrade.scheduler.workers()
    assert (worker.name, worker.seen, worker.pool) == ("celery@old", STOPPED, "prefork")
    assert (worker.processes, worker.queues) == (2, ["shop"])
    assert upgrade.scheduler.status().last_tick == STOPPED
    orders = upgrade.fleet("orders")
    samples = orders.history()
    assert [second(sample.at) for sample in samples] == list(range(2, 13))
    assert (samples[-1].failed_per_second, samples[-1].failing, samples[-1].fresh) == (1, 1, 0.6)
    (cause,) = (cause for cause in orders.causes() if not cause.parked)
    assert 'raise ValueError("no such shop")' in cause.traceback


def test_accounts_run_on_from_their_cursor_and_last_success(upgrade):
    upgrade.run_on("12s")
    assert upgrade.first_calls == NEXT_CALLS
    status = upgrade.scheduler.status()
    assert status.data_lost_at is None
    for fleet in status.fleets:
        assert (fleet.failing, fleet.stuck, fleet.breaker, fleet.problem) == (0, 0, "closed", None)


def test_accounts_keep_their_turns(upgrade, origin):
    upgrade.run_on("12s")
    # A backup holds no leases, so it has no sweep to finish and no stuck call to wait for.
    unfinished_sweep, after_the_stuck_call = ([13], 15) if origin == "store" else ([], 13)
    # The breaker lets the prices return in a random order.
    assert {key: times for key, times in upgrade.call_times.items() if key[0] != "prices"} == {
        ("orders", 1): [13, 17, 21],
        ("orders", 2): [13, 14, 18, 22],
        ("orders", 5): [19, 21],
        ("orders", 6): [13, 14, 18, 22],
        ("orders", 7): [15, 19, 23],
        ("orders", 101): [13, 17, 21],
        ("tenants", "007"): [14, 18, 22],
        ("tenants", "acme"): [14, 18, 22],
        ("tenants", "zoë & co"): [14, 18, 22],
        ("tenants", "late"): [13, 17, 21],
        ("devices", -30): [13, 17, 21],
        ("devices", 10): [13, 17, 21],
        ("devices", 20): [14, 18, 22],
        ("devices", 2**70): [15, 19, 23],
        ("imports", 1): [*unfinished_sweep, 13, 17, 21],
        ("imports", 5): [*unfinished_sweep, 13, 17, 21],
        ("imports", 2): [13, 14, 18, 22],
        ("imports", 6): [13, 14, 18, 22],
        ("imports", 10): [13, 14, 18, 22],
        ("imports", 3): [13, 15, 19, 23],
        ("feeds", 1): [13, 17, 21],
        ("feeds", 4): [after_the_stuck_call, 16, 20, 24],
        ("reports", 1): [15, 21],
        ("reports", 2): [16, 22],
        ("archives", 1): [15, 21],
        ("archives", 2): [16, 22],
    }


@only_the_store
def test_an_open_breaker_allows_only_probes_while_the_provider_is_down(upgrade):
    upgrade.fleet_that_fails = "prices"
    upgrade.run_on("8s")
    calls = Counter(at for number in PRICES for at in upgrade.call_times["prices", number])
    assert max(calls.values()) == 2


def test_jobs_run_on_at_their_turns(upgrade, origin):
    upgrade.run_on("13s")
    times = dict(upgrade.run_times)
    open_runs = {name: len(times.pop(name)) for name in ["running", "backing-off", *BURST]}
    # A `run_now` waited behind the running job. A backup keeps one open run for each job.
    assert open_runs == {
        "running": 2 if origin == "store" else 1,
        "backing-off": 1,
        **dict.fromkeys(BURST, 1),
    }
    assert times == {
        "delayed": [13],
        "one-off": [18],
        "cron": [20],
        "interval": [15, 20],
        "heartbeat": [15, 20, 25],
        "failing": [14, 21],
        "untracked": [16, 24],
    }
    assert upgrade.run_kwargs["one-off"] == {"to": "zoë", "tags": [1, None]}
    assert [job.name for job in upgrade.scheduler.failing_jobs()] == ["failed"]


def test_what_was_parked_or_paused_runs_once_it_is_released(upgrade):
    upgrade.run_on("1s")
    assert upgrade.fleet("orders").unpark_all() == 2
    upgrade.fleet("ledgers").resume()
    upgrade.scheduler.resume("paused")
    upgrade.sim.advance("4s")
    assert upgrade.first_calls["orders", 3] == (7, 0, {"second": 7})
    assert upgrade.first_calls["orders", 4] == (8, 0, {"second": 8})
    assert upgrade.first_calls["ledgers", 1] == (5, 0, {"second": 5})
    assert upgrade.run_times["paused"] == [15]


def test_stored_fleets_can_be_synced_even_after_a_sync_that_died(upgrade):
    upgrade.run_on("4s")
    upgrade.scheduler.run_now("orders.source")
    upgrade.sim.tick()
    assert sorted(upgrade.fleet("orders")) == [1, 2, 3, 4, 5, 6, 101, 102]
    upgrade.fleet("tenants").sync(["acme", "007", "newer"])
    assert sorted(upgrade.fleet("tenants")) == ["007", "acme", "newer"]


@only_the_store
def test_a_failing_account_leads_to_its_stored_cause(upgrade):
    orders = upgrade.fleet("orders")
    cause = orders.find_cause(orders.describe(2).cause)
    assert (cause.where, cause.status, "no such shop" in cause.traceback) == (None, None, True)
    assert [each.id for each in orders.list_accounts("failing", cause.id).items] == [2]
