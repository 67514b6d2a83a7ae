"""Users and workers act on a fleet in any order, and the real scripts must agree with a model.

The search is short and always the same. For a long and random one, say how many histories to try:

    STATE_MACHINE_EXAMPLES=500 pytest tests/store/test_state_machine.py

With STATE_MACHINE_SHRINK=1, a history that fails is cut down first, which takes minutes.
"""

import contextlib
import functools
import itertools
import logging
import os
import sys
from datetime import timedelta

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from acctsched import Quota
from acctsched.fleets.members import pages
from acctsched.storage import scripts
from acctsched.testing import simulate
from tests.store.holder import STUCK
from tests.store.model_accounts import CATCH_UP, IN_FLIGHT, LEASE, RATE, RETRIES, SLOW, TICK
from tests.store.model_schedules import PLANS
from tests.store.rig import ALL, Rig
from tests.store.rig_schedules import ScheduleRig

LONG_SEARCH = int(os.environ.get("STATE_MACHINE_EXAMPLES", 0))
SHRINK = bool(os.environ.get("STATE_MACHINE_SHRINK"))
MOST_HOLDERS = 5

ENDINGS = [*["ok"] * 6, "No stock.", "No stock.", SLOW, "put off", "parked"]

picks = st.sampled_from(range(60))
periods = st.sampled_from([2, 1, 3, 5])
sizes = st.sampled_from([3, 1, 2, 7, ALL])
endings = st.tuples(*[st.sampled_from(ENDINGS)] * 3)
fates = st.tuples(*[st.sampled_from([*ENDINGS, *["running"] * 6, STUCK])] * 3)
starts = st.sampled_from([ALL, ALL, ALL, 0, 1, 2, 5])
claims = st.tuples(st.just("claim"), sizes)
reports = st.tuples(st.just("report"), picks, fates, starts, st.booleans())
moves = st.lists(claims | reports | st.just(("next_step",)), min_size=1, max_size=4)

NEXT_INS = [timedelta(seconds=50), timedelta(minutes=4)]
own_plans = st.sampled_from(PLANS)
plans = st.sampled_from([*PLANS, None, None])
some_plans = st.lists(plans, min_size=1, max_size=4)
fates_with_next_in = st.tuples(
    *[st.sampled_from([*ENDINGS, *NEXT_INS * 2, *["running"] * 6, STUCK])] * 3
)
moves_with_changes = st.lists(
    claims
    | st.tuples(st.just("report"), picks, fates_with_next_in, starts, st.booleans())
    | st.tuples(st.just("reschedule"), picks, sizes, plans)
    | st.just(("next_step",)),
    min_size=1,
    max_size=5,
)

# An edit would wait for the copy, on a clock that stands still.
may_edit = precondition(lambda self: not self.model.is_copying)


def busy_rule(**arguments):
    """A rule that workers follow with a few moves.

    Hypothesis leaves some rules out of each history, and one without claims shows nothing.
    """

    def declare(action):
        def act(self, then, **drawn):
            action(self, **drawn)
            for name, *values in then:
                self.rig.compare()
                getattr(self, name)(*values)

        act.__name__ = action.__name__
        return rule(then=st.runner().flatmap(lambda self: self.moves), **arguments)(act)

    return declare


class FleetMachine(RuleBasedStateMachine):
    moves = moves

    def __init__(self, scheduler, fleet, other, url, ids):
        super().__init__()
        self.fleet, self.other, self.ids, self.rig = fleet, other, ids, None
        self.closing = contextlib.ExitStack()
        self.sim = self.closing.enter_context(simulate(scheduler, redis_url=url))

    def some_ids(self, pick, count):
        """Mostly those that workers hold, as that is where things go wrong."""
        held = [each for lease in self.model.leases for each in lease.accounts]
        pool = held if held and pick % 4 else self.ids
        return (pool[pick % len(pool) :] + pool[: pick % len(pool)])[:count]

    def some_members(self, pick, count):
        return [each for each in self.some_ids(pick, count) if each in self.model.accounts]

    def holder(self, pick):
        return self.rig.holders[pick % len(self.rig.holders)]

    @initialize(period=periods, steps=st.integers(0, 3))
    def begin(self, period, steps):
        self.rig = Rig(self.sim, self.fleet, self.other, period)
        self.model = self.rig.model
        self.rig.add(self.ids)
        for _ in range(steps):
            self.rig.wait(TICK)
            self.rig.work()
        self.rig.wait(TICK)

    @may_edit
    @busy_rule(pick=picks, count=sizes)
    def add(self, pick, count):
        self.rig.add(self.some_ids(pick, count))

    @may_edit
    @busy_rule(pick=picks, count=sizes, add_again=st.booleans())
    def remove(self, pick, count, add_again):
        ids = self.some_ids(pick, count)
        self.rig.remove(ids)
        if add_again:
            self.rig.add(ids)

    @may_edit
    @busy_rule(pick=picks, count=sizes)
    def sync(self, pick, count):
        left_out = self.some_ids(pick, count)
        self.rig.sync([each for each in self.ids if each not in left_out])

    @may_edit
    @busy_rule(pick=picks, count=sizes)
    def move_away(self, pick, count):
        self.rig.move_away(sorted(set(self.some_ids(pick, count))))

    @may_edit
    @busy_rule()
    def move_back(self):
        self.rig.move_back()

    @busy_rule(process=st.sampled_from("ab"), wanted=st.integers(0, 4), has_finished=st.booleans())
    def take_permits(self, process, wanted, has_finished):
        self.rig.take_permits(process, wanted, has_finished=has_finished)

    @busy_rule(size=sizes, ending=st.sampled_from(["No stock.", "No stock.", "hold"]))
    def provider_refuses(self, size, ending):
        self.rig.work(size, [ending])

    @busy_rule(pick=picks, count=st.integers(1, 4))
    def refresh_now(self, pick, count):
        self.rig.refresh_now(self.some_members(pick, count))

    @may_edit
    @busy_rule()
    def retry(self):
        assert self.fleet.retry() == self.model.retry()

    @may_edit
    @busy_rule(pick=picks, count=st.integers(1, 4))
    def park(self, pick, count):
        self.rig.park(self.some_members(pick, count))

    @may_edit
    @busy_rule()
    def unpark(self):
        self.rig.unpark_all()

    @busy_rule(period=periods)
    def change_period(self, period):
        self.rig.declare(period)

    @precondition(lambda self: self.rig.copier)
    @busy_rule(pick=picks, requests=st.integers(0, 2))
    def copy(self, pick, requests):
        self.rig.copy(meanwhile=lambda: self.rig.refresh_now(self.some_members(pick, requests)))

    @busy_rule(seconds=st.sampled_from([60, 1, 20, 61, 130, 400]), tick=st.booleans())
    def wait(self, seconds, tick):
        self.rig.wait(seconds * 1000)
        if tick:
            self.rig.tick()

    @busy_rule(size=sizes, endings=endings)
    def work_until_idle(self, size, endings):
        self.rig.work(size, endings)

    @precondition(lambda self: self.rig.last_reporter)
    @busy_rule()
    def repeat_report(self):
        self.rig.repeat_report()

    @precondition(lambda self: self.rig.holders)
    @busy_rule(pick=picks)
    def crash(self, pick):
        """Or freeze: if it reports after all, it is late."""
        self.holder(pick).is_alive = False
        self.rig.wait(LEASE)

    def next_step(self):
        self.rig.wait(TICK)

    def claim(self, size):
        if len(self.rig.holders) < MOST_HOLDERS:
            self.rig.claim(size)

    def report(self, pick, fates, started, twice):
        if self.rig.holders:
            self.rig.report(self.holder(pick), fates, started)
            if twice:
                self.rig.repeat_report()

    @invariant()
    def agrees_with_the_model(self):
        self.rig.compare()

    def teardown(self):
        with self.closing:
            if self.rig and not sys.exception():
                self.rig.drain()
                self.rig.compare_listings()


class ScheduleMachine(FleetMachine):
    """The same, while schedules change. It has no quota, breaker or limit on catching up."""

    moves = moves_with_changes
    take_permits = provider_refuses = None

    def with_plans(self, ids, plans):
        return list(zip(dict.fromkeys(ids), itertools.cycle(plans)))

    @initialize(period=own_plans, plans=some_plans, steps=st.integers(0, 3))
    def begin(self, period, plans, steps):
        self.rig = ScheduleRig(self.sim, self.fleet, self.other, period)
        self.model = self.rig.model
        self.rig.add_pairs(self.with_plans(self.ids, plans))
        for _ in range(steps):
            self.next_step()
            self.rig.work(fates=("ok", "ok", NEXT_INS[steps % 2]))
        self.next_step()

    @may_edit
    @busy_rule(pick=picks, count=sizes, plans=some_plans, remove_first=st.booleans())
    def add_pairs(self, pick, count, plans, remove_first):
        ids = self.some_ids(pick, count)
        if remove_first:
            self.rig.remove(ids)
        self.rig.add_pairs(self.with_plans(ids, plans))

    @may_edit
    @busy_rule(pick=picks, left_out=st.integers(0, 2), paired=sizes, plans=some_plans)
    def sync_pairs(self, pick, left_out, paired, plans):
        ids = [*dict.fromkeys([*self.some_ids(pick, ALL), *self.ids])]
        del ids[1 : 1 + left_out]
        self.rig.sync(ids[paired:], self.with_plans(ids[:paired], plans))

    @may_edit
    @busy_rule(pick=picks, count=sizes)
    def reset(self, pick, count):
        self.rig.reset(self.some_ids(pick, count))

    @busy_rule()
    def refresh_all(self):
        self.fleet.refresh_all()
        self.model.refresh_all()

    @busy_rule(period=own_plans)
    def change_period(self, period):
        self.rig.declare(period)

    @busy_rule(size=sizes, endings=st.tuples(*[st.sampled_from([*ENDINGS, *NEXT_INS * 3])] * 3))
    def work_until_idle(self, size, endings):
        self.rig.work(size, endings)

    def reschedule(self, pick, count, plan):
        if not self.model.is_copying:
            self.rig.reschedule(self.some_ids(pick, count), plan)

    def next_step(self):
        self.rig.wait(TICK)
        self.rig.tick()


def search(new_machine, examples):
    run_state_machine_as_test(
        new_machine,
        settings=settings(
            max_examples=LONG_SEARCH or examples,
            stateful_step_count=50,
            derandomize=not LONG_SEARCH,
            phases=[Phase.generate, Phase.shrink] if SHRINK else [Phase.generate],
            database=None,
            deadline=None,
            suppress_health_check=list(HealthCheck),
        ),
    )


@pytest.fixture(autouse=True)
def _quiet_and_impatient(monkeypatch, caplog):
    caplog.set_level(logging.CRITICAL, "acctsched")
    monkeypatch.setattr("acctsched.fleets.members.move.REPORT_SECONDS", -1)


@pytest.mark.parametrize(
    ("ids", "page_bytes"),
    [
        pytest.param([*range(2, 14), *range(97, 103)], 16, id="integers on tiny pages"),
        pytest.param([f"{at:-<250}" for at in range(40)], pages.PAGE_BYTES, id="long text"),
    ],
)
def test_the_scripts_agree_with_the_model(scheduler, shared_redis, monkeypatch, ids, page_bytes):
    monkeypatch.setattr(pages, "PAGE_BYTES", page_bytes)
    monkeypatch.setattr(pages, "SMALL_PAGE_BYTES", page_bytes // 3)
    # These fleets are too small for the breaker's real thresholds.
    source, real, small = scripts.source, "= 50, 8, 24", "= 4, 2, 2"
    assert real in source("fleets/report_batch")
    monkeypatch.setattr(scripts, "source", lambda name: source(name).replace(real, small))
    declare = scheduler.fleet(
        "shop",
        every="1m",
        ids=type(ids[0]),
        retries=RETRIES,
        catch_up=CATCH_UP,
        quota=Quota("api", f"{RATE}/m", IN_FLIGHT),
    )
    fleet = declare(lambda account: None)
    other = scheduler.fleet("other", every="7m", ids=type(ids[0]))(lambda account: None)
    search(lambda: FleetMachine(scheduler, fleet, other, shared_redis.url, ids), 12)


@pytest.mark.parametrize(
    ("ids", "page_bytes", "first_run"),
    [
        pytest.param([*range(2, 14), *range(97, 103)], 16, "slot", id="integers on tiny pages"),
        pytest.param([f"{at:-<250}" for at in range(30)], 1500, "now", id="long text, first runs"),
    ],
)
def test_the_scripts_agree_with_the_model_while_schedules_change(
    scheduler, shared_redis, monkeypatch, ids, page_bytes, first_run
):
    monkeypatch.setattr(pages, "PAGE_BYTES", page_bytes)
    monkeypatch.setattr(pages, "SMALL_PAGE_BYTES", page_bytes // 3)
    # Even so few accounts must split the directory's buckets, and the pages that scripts edit.
    small = {
        "ENTRIES_PER_BUCKET = 24": "ENTRIES_PER_BUCKET = 3",
        "PAGE_BYTES = 4080": f"PAGE_BYTES = {page_bytes}",
    }
    source = scripts.source
    assert all(real in source("fleets/reschedule") for real in small)

    @functools.cache
    def with_small_limits(name):
        return functools.reduce(lambda text, pair: text.replace(*pair), small.items(), source(name))

    monkeypatch.setattr(scripts, "source", with_small_limits)
    options = {"every": "7m", "ids": type(ids[0]), "first_run": first_run, "breaker": False}
    fleet = scheduler.fleet("shop", retries=RETRIES, catch_up=ALL, **options)(lambda account: None)
    other = scheduler.fleet("other", **options)(lambda account: None)
    search(lambda: ScheduleMachine(scheduler, fleet, other, shared_redis.url, ids), 8)


def test_an_id_stays_while_its_call_is_stuck_after_two_removals(scheduler, shared_redis):
    """The random search reaches this history only rarely."""
    options = {"every": "7m", "ids": str, "breaker": False}
    fleet = scheduler.fleet("shop", retries=RETRIES, catch_up=ALL, **options)(lambda account: None)
    other = scheduler.fleet("other", **options)(lambda account: None)
    machine = ScheduleMachine(scheduler, fleet, other, shared_redis.url, ["a"])
    with machine.closing:
        machine.begin(period=PLANS[1], plans=[None], steps=0)
        rig = machine.rig
        for _ in range(2):
            while not ((claim := rig.claim(ALL)) and claim.ids):
                if claim:
                    rig.report(rig.holders[-1])
                machine.next_step()
            rig.report(rig.holders[-1], ["running"])
            rig.remove(["a"])
            rig.add_pairs([("a", PLANS[2])])
        rig.report(rig.holders[-1], [STUCK])
        rig.move_away(["a"])
        assert list(fleet) == ["a"]
        rig.drain()
