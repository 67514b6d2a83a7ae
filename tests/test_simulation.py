import dataclasses
import random
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from acctsched import Cron, Park, Quota, RetryAfter
from acctsched.diagnosis.health import check_health
from acctsched.fleets.refresh import batch_sizes
from acctsched.storage.schema import root_key
from acctsched.testing import Simulation, simulate
from tests.support.fleets import new_scheduler

# Paris puts its clocks forward five hours after this.
START = datetime(2027, 3, 27, 20, tzinfo=UTC)
CRONS = ("7 * * * *", "30 2 * * *", "*/20 21-23 * * *", "0 */5 * * *")


def task_of(scheduler, function):
    @scheduler.app.task(name="work", shared=False)
    def work(*args):
        function(*args)

    return work


class Scenario:
    """Random fleets, jobs and operators. One seed makes the same choices for the same calls."""

    def __init__(self, seed):
        self.seed, self.random = seed, random.Random(seed)
        self.step = timedelta(minutes=self.random.choice([1, 1, 2, 7]))
        self.scheduler = new_scheduler(acctsched_tick=self.step)
        self.quota = Quota("api", rate=self.random.choice(["2/s", "1/m", "20/h"]))
        self.calls, self.counts, self.is_provider_down = [], Counter(), False
        self.fleets = [self.declare_fleet(name) for name in "ab"[: self.random.randint(1, 2)]]
        self.task = task_of(self.scheduler, self.run)
        if self.random.random() < 0.5:
            self.scheduler.job("it", every=self.steps(self.random), args=["it"])(self.task)

    def steps(self, dice):
        return dice.choice([9, 25, 60, 150]) * self.step

    def delay(self, dice):
        return dice.choice([self.steps(dice), timedelta(seconds=dice.randint(1, 4000))])

    def schedule(self, dice):
        cron = Cron(dice.choice(CRONS), "Europe/Paris", dice.choice([None, 2 * self.step]))
        return dice.choice([self.steps(dice), self.steps(dice), cron])

    def declare_fleet(self, name):
        choose = self.random.choice
        return self.scheduler.fleet(
            name,
            every=self.schedule(self.random),
            retries=choose([0, 2]),
            first_run=choose(["slot", "now"]),
            backoff=choose([None, "2d"]),
            quota=choose([None, self.quota]),
        )(lambda account: self.refresh(name, account))

    def dice_for(self, *subject):
        self.counts[subject] += 1
        return random.Random(repr((self.seed, subject, self.counts[subject])))

    def refresh(self, name, account):
        seen = account.last_success, account.scheduled_for, account.failures, account.cursor
        self.calls.append((self.sim.now, name, account.id, *seen))
        dice = self.dice_for(name, account.id)
        roll = dice.random()
        if roll < 0.15 or self.is_provider_down:
            raise ValueError("no stock")
        if roll < 0.25:
            raise RetryAfter(self.delay(dice), scope="quota" if roll < 0.17 else "account")
        if roll < 0.26:
            raise Park
        account.cursor = roll
        if roll < 0.4:
            account.next_in(self.delay(dice))
        elif roll < 0.45:
            self.scheduler.get_fleet(name).reschedule([account.id], self.schedule(dice))

    def run(self, name):
        self.calls.append((self.sim.now, name))
        dice = self.dice_for(name)
        if (roll := dice.random()) < 0.3:
            raise ValueError("disk full")
        if roll < 0.5:
            self.operate(dice)

    def operate(self, dice):
        scheduler, fleet, name = self.scheduler, dice.choice(self.fleets), dice.choice("xyz")
        ids, later = dice.sample(range(200), 3), self.sim.now + self.delay(dice)
        members = sorted(fleet)
        some = dice.sample(members, min(2, len(members)))
        job = {"args": [name], "retries": dice.choice([0, 2])}
        actions = [
            lambda: fleet.add(ids),
            lambda: fleet.add((each, self.schedule(dice)) for each in ids),
            lambda: fleet.reschedule(some, dice.choice([None, self.schedule(dice)])),
            lambda: fleet.remove(some[:1]),
            lambda: fleet.reset(some),
            lambda: [fleet.refresh_now(each) for each in some],
            fleet.refresh_all,
            fleet.retry,
            lambda: fleet.pause(until=dice.choice([later, later, None])),
            fleet.resume,
            lambda: scheduler.schedule(name, self.task, at=later, **job),
            lambda: scheduler.schedule(name, self.task, at=later, args=[name], track=False),
            lambda: scheduler.schedule_every(name, self.task, self.steps(dice), **job),
            lambda: scheduler.schedule_cron(name, self.task, dice.choice(CRONS), **job),
            lambda: [scheduler.pause(each.name) for each in scheduler.jobs()[:1]],
            lambda: [scheduler.resume(each.name) for each in scheduler.jobs()],
        ]
        dice.choice(actions)()

    def observe(self):
        scheduler = self.scheduler
        jobs = [
            dataclasses.replace(job, history=[(run.started, run.error) for run in job.history])
            for job in scheduler.jobs()
        ]
        status = dataclasses.asdict(scheduler.status(freshness=True))
        for fleet in status["fleets"]:
            del fleet["call_time"]  # It is measured on the real clock.
        return {
            "calls": list(self.calls),
            "status": status,
            "health": check_health(scheduler),
            "jobs": jobs,
            "accounts": [list(map(fleet.describe, sorted(fleet))) for fleet in self.fleets],
            "history": scheduler.survey().history(),
        }

    def play(self, redis_url, lengths):
        """Return what could be seen after each advance, which is one of `lengths` steps long."""
        dice, seen = self.random, []
        with simulate(self.scheduler, START, redis_url) as self.sim:
            for fleet in self.fleets:
                fleet.add(dice.sample(range(200), 3))
            for length in dice.sample(lengths, len(lengths)):
                for _ in range(3):
                    self.operate(dice)
                self.is_provider_down = dice.random() < 0.15
                if dice.random() < 0.15:
                    self.sim.skip(self.delay(dice))
                self.sim.advance(length * self.step + timedelta(seconds=dice.choice([0, 20])))
                seen.append(self.observe())
        return seen


@pytest.fixture
def ticks(monkeypatch):
    """The times of the simulation's ticks."""
    times, tick = [], Simulation.tick

    def counted(sim):
        result = tick(sim)
        times.append(sim.now)
        return result

    monkeypatch.setattr(Simulation, "tick", counted)
    return times


@pytest.fixture
def compare(monkeypatch, ticks):
    """Plays with and without skipping, and requires the same of both."""
    # A batch's size would otherwise follow the real time that its calls took.
    monkeypatch.setattr(batch_sizes, "next_batch_size", lambda size, calls, seconds: 100)

    def compare(play):
        skipping, fewer = play(), len(ticks)
        ticks.clear()
        monkeypatch.setattr(Simulation, "_pass_idle_steps", lambda sim, last_step: None)
        for seen, expected in zip(skipping, play(), strict=True):
            assert seen == expected
        assert fewer < len(ticks)
        return skipping

    return compare


@pytest.mark.parametrize("seed", range(8))
def test_skipping_idle_steps_changes_nothing_that_can_be_seen(seed, compare, shared_redis):
    compare(lambda: Scenario(seed).play(shared_redis.url, [3, 20, 40, 70, 130, 260]))


def test_skipping_changes_nothing_on_fakeredis(compare):
    compare(lambda: Scenario(0).play(None, [10, 30, 50]))


@pytest.mark.parametrize("is_paused", [False, True])
def test_history_and_ended_jobs_are_the_same_after_more_than_a_day(
    is_paused, compare, shared_redis
):
    def play():
        scheduler = new_scheduler(acctsched_tick="2m")
        shops = scheduler.fleet("shops", every="6h")(lambda account: None)
        counts = []
        count = task_of(scheduler, lambda: counts.append(len(scheduler.jobs())))
        with simulate(scheduler, START, shared_redis.url) as sim:
            shops.add([1, 50, 170])
            sim.advance("7h")
            if is_paused:
                shops.pause()
            for hours in (1, 26):
                scheduler.schedule(f"in-{hours}", count, at=sim.now + timedelta(hours=hours))
            sim.advance("27h")
            return [counts, shops.history()]

    counts, history = compare(play)
    assert counts == [2, 1]
    assert history[-1].at - history[0].at > timedelta(hours=23)


def test_a_breaker_opens_and_closes_at_the_same_times(compare, shared_redis):
    def play():
        scheduler, calls = new_scheduler(), []

        @scheduler.fleet("shops", every="1h")
        def shops(account):
            calls.append((sim.now, account.id))
            if timedelta(hours=1) < sim.now - START < timedelta(hours=2):
                raise ValueError("down")

        with simulate(scheduler, START, shared_redis.url) as sim:
            shops.add(range(30, 6000, 60))
            sim.advance("100m")
            breaker = shops.status().breaker
            sim.advance("3h")
            return [breaker, calls, shops.history()]

    assert compare(play)[0] == "open"


def test_a_new_schedule_takes_over_at_the_same_time(compare, shared_redis):
    def play():
        old, new, calls = new_scheduler(), new_scheduler(), []

        def refresh(account):
            calls.append((sim.now, account.id))

        shops = old.fleet("shops", cron="10 20 * * *", spread="30m")(refresh)
        new.fleet("shops", every="1h")(refresh)
        with simulate(old, START, shared_redis.url) as sim:
            shops.add([1, 2, 50])
            sim.advance("15m")
            sim.deploy(new)
            sim.advance("3h")
            return [calls, new.get_fleet("shops").history()]

    assert len(compare(play)[0]) > 6


def test_a_month_of_daily_turns_ticks_only_where_there_is_work(scheduler, shared_redis, ticks):
    calls = []
    shops = scheduler.fleet("shops", every="1d")(lambda account: calls.append(sim.now))
    scheduler.job("report", cron="0 3 * * *")(task_of(scheduler, lambda: calls.append(sim.now)))
    with simulate(scheduler, START, shared_redis.url) as sim:
        shops.add(range(5, 1000, 100))
        sim.advance("30d")
        assert len(calls) == 11 * 30
        assert ticks == [START + timedelta(minutes=1), *calls, START + timedelta(days=30)]


def test_a_tick_moves_one_step_though_nothing_is_due(sim):
    assert [sim.tick().step, sim.tick().step] == [1, 2]


def test_a_job_that_a_handler_declares_is_stored_by_the_next_step(scheduler, sim, recorded):
    runs = []
    task = task_of(scheduler, lambda: runs.append(sim.now.minute))
    recorded([10], every="1d", act=lambda _: scheduler.job("late", cron="30 * * * *")(task))
    sim.advance("1h")
    assert runs == [30]


def test_a_fleet_that_cannot_be_read_holds_up_no_other(sim, store, recorded):
    shop = recorded([5])
    store.client.sadd(root_key(store.key_prefix, "fleets"), "gone")
    sim.advance("10m")
    assert shop.minutes_of(5) == [5]
