"""Seeded histories of takes, permits, holds and overrides, judged by a plain list of takes."""

import contextlib
import math
import os
import random
import time
from collections import Counter

import pytest

from acctsched import Quota, RetryAfter
from acctsched.errors import InvalidInput
from acctsched.limits.permits import Permit, take_permits
from tests.limits.plain_list import ROUNDING, Bucket, PlainList
from tests.support.fleets import new_scheduler

SEEDS = int(os.environ.get("LIMITER_SEEDS", 30))
STEPS = 250
NAMES, KEYS = ("a", "b", "c"), (None, "x", "y")
WINDOW_SECONDS = {"rate": (1, 1, 2, 10), "cap": (1, 3, 20, 300)}
MOST = {"rate": (1, 3, 10, 100), "cap": (1, 4, 9, 30), "in_flight": (1, 2, 5)}


@pytest.fixture
def store_url(shared_redis):
    return shared_redis.url


@pytest.fixture
def scheduler():
    """Places are renewed in real time, so the lease must outlast a history's simulated time."""
    return new_scheduler(acctsched_lease="30d")


class History:
    def __init__(self, scheduler, sim, chance):
        self.scheduler, self.sim, self.chance = scheduler, sim, chance
        self.seen, self.blocks = Counter(), []
        declared = {name: self._some_limits(MOST) for name in NAMES}
        self.windows = {
            name: {k: 1000 * chance.choice(v) for k, v in WINDOW_SECONDS.items() if k in limits}
            for name, limits in declared.items()
        }
        self.plain = PlainList(declared, self.windows)
        self.quotas = {name: Quota(name, **self._as_given(name, declared[name])) for name in NAMES}
        self.fleets = {name: self._some_buckets() for name in ("first", "second")}
        self.running = Counter()
        for name, buckets in self.fleets.items():
            quotas = list(map(self._quota, buckets))
            scheduler.fleet(name, every="1h", quota=quotas)(lambda account: None).add([1])

    @property
    def now(self):
        return round(self.sim.now.timestamp() * 1000)

    def run(self):
        steps = {self.take: 10, self.pass_time: 6, self.ask_for_permits: 3, self.end_block: 3}
        steps |= {self.end_calls: 2, self.override: 0.5, self.end_hold: 0.5}
        try:
            for step in self.chance.choices(list(steps), list(steps.values()), k=STEPS):
                step()
        finally:
            for block, _ in self.blocks:
                block.close()

    def take(self):
        buckets, cost = self._some_buckets(), self.chance.choice([1, 1, 1, 1, 2, 3, 0.5, 7])
        # No place comes free while this thread waits, so that wait would only be slow.
        may_wait = all(map(self.plain.has_place, buckets))
        wait = self.chance.choice([0, 0, 40, 1500]) if may_wait else 0
        block, asked = contextlib.ExitStack(), self.now
        take = self.scheduler.take(*map(self._quota, buckets), cost=cost, wait=wait / 1000)
        if any(self.plain.never_fits(each, cost) for each in buckets):
            with pytest.raises(InvalidInput, match="never fit"):
                block.enter_context(take)
            return
        try:
            block.enter_context(take)
        except RetryAfter:
            assert not self._is_clear(buckets, cost, max(asked, asked + wait - ROUNDING))
            self.seen["refused"] += 1
            return
        self.blocks.append((block, buckets))
        assert self.now <= asked + wait + ROUNDING
        if self.now - ROUNDING > asked:
            assert not self._is_clear(buckets, cost, self.now - ROUNDING), "It waited too long."
        for each in buckets:
            self.plain.add(each, cost, self.now, self.now)
        self.seen["granted"] += 1
        if self.chance.random() < 0.7:
            self.end_block(-1)

    def end_block(self, at=0):
        if not self.blocks:
            return
        block, buckets = self.blocks.pop(at)
        for each in buckets:
            self.plain.places[each] -= 1
        if self.chance.random() > 0.06:
            block.close()
            return
        held, delay = self._a_bucket(), self.chance.choice([30, 700, 5000])
        with pytest.raises(RetryAfter), block:
            raise RetryAfter(delay / 1000, scope=self._quota(held))
        self.plain.holds[held] = max(self.plain.holds[held], self.now + delay)

    def ask_for_permits(self):
        """Each permit is used as late as it may be, or at once, or is given back."""
        name = self.chance.choice(list(self.fleets))
        buckets, unused = self.fleets[name], []
        is_clear = self._is_clear(buckets, 1, self.now)
        grant = self._report(name, wanted=self.chance.choice([1, 2, 8]))
        assert grant.granted or not is_clear, f"{buckets} gave no permit."
        used, good_for = self.chance.choice([0, 1, 8, 8]), min(grant.good_for / 1000, 1000)
        for number in range(grant.granted):
            at = grant.first + number * grant.spacing
            due = max(at, self.now)
            made = self.chance.choice([due, at + good_for])
            takes = [self.plain.add(each, 1, due, made) for each in buckets]
            if number >= used:
                unused.append((Permit(0, at, at + grant.good_for / 1000), takes))
        for _, takes in unused:
            for bucket, taken in zip(buckets, takes, strict=True):
                taken.is_given_back = True
                self.plain.places[bucket] -= 1
        self.running[name] += grant.granted - len(unused)
        self._report(name, unused=[permit for permit, _ in unused])

    def end_calls(self):
        name = self.chance.choice(list(self.fleets))
        for each in self.fleets[name]:
            self.plain.places[each] -= self.running[name]
        self.running[name] = 0
        self._report(name)

    def override(self):
        bucket = self._a_bucket()
        limits = self._some_limits(self.plain.limits(bucket)) if self.chance.random() < 0.7 else {}
        given = self._as_given(bucket.name, limits)
        self.scheduler.set_limit(bucket.name, key=bucket.key, **given)
        self.plain.override(bucket, limits)

    def end_hold(self):
        held = [each for each, ends in self.plain.holds.items() if ends > self.now]
        for bucket in held[:1]:
            self.scheduler.end_hold(bucket.name, key=bucket.key)
            self.plain.holds[bucket] = 0

    def pass_time(self):
        """Half of the steps end about when a take leaves a window, where a mistake would show."""
        edges = sorted(
            each.made + window - self.now
            for bucket, takes in self.plain.takes.items()
            for window in self.windows[bucket.name].values()
            for each in takes
            if each.made + window > self.now
        )
        if edges and self.chance.random() < 0.5:
            step = self.chance.choice(edges[:8]) + self.chance.choice([-1, 0, 5, 20, 35, 200])
        else:
            step = self.chance.choice([1, 10, 60, 400, 2500])
        self.sim._move_clock(max(1, int(step)))

    def _report(self, name, wanted=0, unused=()):
        counts = {"running": self.running[name], "wanted": wanted, "concurrency": 1000}
        store = self.sim._store
        return take_permits(store, name, holder=name, within=200, unused=unused, **counts)

    def _is_clear(self, buckets, cost, at):
        return all(self.plain.has_clear_room(each, cost, at) for each in buckets)

    def _some_limits(self, among):
        kinds = self.chance.sample(sorted(among), self.chance.randint(1, len(among)))
        return {kind: self.chance.choice(MOST[kind]) for kind in kinds}

    def _as_given(self, name, limits):
        windows = self.windows[name]
        return {k: f"{n}/{windows[k] // 1000}s" if k in windows else n for k, n in limits.items()}

    def _a_bucket(self):
        return Bucket(self.chance.choice(NAMES), self.chance.choice(KEYS))

    def _some_buckets(self):
        count = self.chance.choice([1, 1, 2, 3])
        return list(dict.fromkeys(self._a_bucket() for _ in range(count)))

    def _quota(self, bucket):
        quota = self.quotas[bucket.name]
        return quota if bucket.key is None else quota.per(bucket.key)


def book_ahead(sim, monkeypatch):
    """Grant takes and permits for a moment ahead, as on Redis's clock but not in a simulation."""
    clock = sim._store.clock
    exact = clock.reading
    monkeypatch.setattr(clock, "reading", lambda: exact() | {"longest_wait": 1000})
    monkeypatch.setattr(time, "sleep", lambda seconds: sim._move_clock(math.ceil(seconds * 1000)))


@pytest.mark.parametrize("seed", range(SEEDS))
def test_no_limit_is_exceeded_and_nothing_is_refused_that_has_clear_room(
    scheduler, sim, monkeypatch, seed
):
    if seed % 2:
        book_ahead(sim, monkeypatch)
    history = History(scheduler, sim, random.Random(seed))
    history.run()
    assert history.seen["granted"]
    assert history.seen["refused"]
