"""Users, ticks and workers act on jobs in any order, and the real scripts must agree with a model.

For a long and random search, say how many histories to try:

    STATE_MACHINE_EXAMPLES=500 pytest tests/store/test_job_state_machine.py
"""

import itertools
import json
import os
from dataclasses import dataclass, field

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from acctsched.control.tick import run_tick
from acctsched.jobs.messages import publish
from acctsched.jobs.run import Claim, Outcome
from acctsched.storage.connection import by_name
from acctsched.storage.schema import JOB_KEYS
from acctsched.testing import simulate
from tests.support.jobs import batch_from

LONG_SEARCH = int(os.environ.get("STATE_MACHINE_EXAMPLES", 0))
TICK = 60_000
SET_OF_STATE = {
    "blocked": [],
    "ready": ["ready"],
    "sent": ["resend"],
    "stranded": ["resend"],
    "backing_off": ["resend"],
    "running": ["leases"],
    "stuck": ["leases", "stuck"],
}

names = st.sampled_from("abcde")
picks = st.sampled_from(range(12))
kinds = st.sampled_from(["done", "done", "error", "retried", "again", "unstarted", "stuck"])
moves = st.lists(st.sampled_from(["deliver", "deliver", "report", "tick"]), max_size=4)


@dataclass(eq=False)
class Series:
    """One job, from when it is scheduled until it is cancelled."""

    first: int
    every: int | None
    overlaps: bool
    argument: int = 0
    paused: bool = False
    # These are the turns that some holder has claimed, and those whose end has been reported.
    claimed: set = field(default_factory=set)
    ended: set = field(default_factory=set)
    manual_runs_asked: int = 0


@dataclass(eq=False)
class Held:
    holder: str
    lane: str
    claim: Claim
    series: Series
    deadline: int


class JobMachine(RuleBasedStateMachine):
    def __init__(self, scheduler, redis_url):
        super().__init__()
        self.simulation = simulate(scheduler, redis_url=redis_url)
        self.scheduler, self.sim = scheduler, self.simulation.__enter__()
        self.store, self.runtime = self.sim._store, scheduler._runtime()
        self.jobs, self.broker, self.held = {}, [], []
        self.holders = map(str, itertools.count())
        self.sim._host.send_runs = lambda messages: self.broker.extend(messages) or {}

    @property
    def now(self):
        return self.sim._now

    @rule(name=names, every=st.sampled_from([None, 1, 2]), overlaps=st.booleans(), then=moves)
    def schedule(self, name, every, overlaps, then):
        self.scheduler.cancel(name)
        self.jobs[name] = Series(self.now // TICK * TICK + TICK, every, overlaps)
        self._save(name)
        self._go_on(then)

    @rule(name=names, then=moves)
    def change_arguments(self, name, then):
        if (series := self.jobs.get(name)) and series.every:
            series.argument += 1
            self._save(name)
        self._go_on(then)

    @rule(name=names)
    def cancel(self, name):
        assert self.scheduler.cancel(name) == bool(self.jobs.pop(name, None))

    @rule(name=names, paused=st.booleans(), then=moves)
    def pause_or_resume(self, name, paused, then):
        if series := self.jobs.get(name):
            (self.scheduler.pause if paused else self.scheduler.resume)(name)
            series.paused = paused
        self._go_on(then)

    @rule(name=names, then=moves)
    def run_now(self, name, then):
        if series := self.jobs.get(name):
            self.scheduler.run_now(name)
            series.manual_runs_asked += 1
        self._go_on(then)

    @rule(pick=picks, copies=st.sampled_from([0, 2]))
    def lose_or_repeat_a_message(self, pick, copies):
        if self.broker:
            self.broker += [self.broker.pop(pick % len(self.broker))] * copies

    @rule(seconds=st.sampled_from([20, 60, 60, 200]))
    def tick(self, seconds=60):
        self.sim._now += seconds * 1000
        run_tick(self.runtime)
        for held in self.held:
            # A tick takes the run from a holder whose lease has run out.
            held.deadline = -1 if held.deadline <= self.now else held.deadline

    @rule(pick=picks)
    def deliver(self, pick=0):
        if not self.broker:
            return
        message, holder = self.broker.pop(pick % len(self.broker)), next(self.holders)
        own = {} if message.is_batch else {"run_id": message.ref.run_id, "retries": message.retries}
        reply = self._run(
            "claim_runs", message.ref.lane, holder, ticket=message.ref.ticket, may_batch=True, **own
        )
        for claim in map(Claim._make, json.loads(reply["runs"])):
            [[argument], _] = json.loads(claim.arguments) if message.is_batch else (message.args, 0)
            series = self._check_claim(claim, argument)
            deadline = self.now + self.store.lease
            self.held.append(Held(holder, message.ref.lane, claim, series, deadline))

    @rule(pick=picks, kind=kinds)
    def report(self, pick=0, kind="done"):
        if not self.held:
            return
        held = self.held.pop(pick % len(self.held))
        details = {
            "error": {"error": "No."},
            "retried": {"error": "No.", "at": self.now + TICK},
            "again": {"at": self.now, "retries": held.claim.retries + 1},
            "stuck": {"error": "Timed out.", "worker": "host:1"},
        }.get(kind, False)
        outcome = Outcome(held.claim.run_id, kind.replace("retried", "error"), details=details)
        self._run("finish_runs", held.lane, held.holder, outcomes=[outcome])
        if held.deadline > 0 and kind in ("done", "error", "stuck"):
            held.series.ended.add(held.claim.turn)

    @rule(pick=picks)
    def renew(self, pick):
        if self.held:
            held = self.held[pick % len(self.held)]
            named = {"lane": held.lane, "holder": held.holder, "run_id": held.claim.run_id}
            assert bool(self.store.run("jobs/renew_run", **named)) == (held.deadline > 0)
            held.deadline = self.now + self.store.lease if held.deadline > 0 else -1

    @invariant()
    def each_run_is_where_its_state_says(self):
        client, root = self.store.client, self.store.root
        runs = client.hgetall(root + JOB_KEYS["runs"])
        runs = {run_id: json.loads(text) for run_id, text in runs.items()}
        expected = {
            (JOB_KEYS[name] + (run["queue"] if name == "ready" else ""), run_id)
            for run_id, run in runs.items()
            for name in SET_OF_STATE[run["state"]]
        }
        keys = [root + JOB_KEYS[name] for name in ("resend", "leases", "stuck")]
        ready_keys = client.keys(f"{root}{JOB_KEYS['ready']}*")
        assert expected == {
            (key.removeprefix(root), run_id)
            for key in keys + ready_keys
            for run_id in client.zrange(key, 0, -1)
        }
        lanes = {key.removeprefix(root + JOB_KEYS["ready"]) for key in ready_keys}
        assert lanes <= client.smembers(root + JOB_KEYS["lanes"])
        open_runs = client.hgetall(root + JOB_KEYS["open"])
        listed = {(name, run_id) for name, text in open_runs.items() for run_id in text.split()}
        assert listed == {(run["name"], run_id) for run_id, run in runs.items()}
        live = {(held.claim.run_id, held.holder) for held in self.held if held.deadline > 0}
        running = (pair for pair in runs.items() if pair[1]["state"] == "running")
        assert live == {(run_id, run["holder"]) for run_id, run in running}

    def teardown(self):
        try:
            self._check_that_everything_ends()
        finally:
            self.simulation.__exit__(None, None, None)

    def _check_that_everything_ends(self):
        for name in self.jobs:
            self.pause_or_resume(name, False, [])
        # A run whose messages were all lost waits for up to 16 leases.
        for seconds in (1000, 1000, 60):
            self._work_off()
            self.tick(seconds)
        self._work_off()
        assert self.scheduler.status().jobs.waiting == 0
        for name, series in self.jobs.items():
            job = self.scheduler.describe(name)
            turns = (self.now - series.first) // (series.every * TICK) + 1 if series.every else 1
            assert job.runs + job.skipped == turns
            assert len(series.claimed - {False}) == job.runs

    def _work_off(self):
        while self.broker or self.held:
            self.deliver()
            self.report()

    def _check_claim(self, claim, argument):
        series = self.jobs[claim.name]
        assert argument == series.argument
        assert not series.paused or series.manual_runs_asked
        if claim.turn is False:
            assert series.manual_runs_asked
        else:
            assert series.first <= claim.turn <= self.now
            assert (claim.turn - series.first) % ((series.every or 10**6) * TICK) == 0
            assert claim.turn not in series.ended
        others = [held for held in self.held if held.deadline > 0 and held.claim.name == claim.name]
        assert claim.run_id not in [held.claim.run_id for held in others]
        assert series.overlaps or not others
        series.claimed.add(claim.turn)
        return series

    def _save(self, name):
        series = self.jobs[name]
        options = {"args": [series.argument], "overlap": "allow" if series.overlaps else "skip"}
        step = series.first // TICK
        if series.every:
            self.scheduler.schedule_every(
                name, "work", steps=series.every, first_step=step, missed="all", **options
            )
        else:
            self.scheduler.schedule(name, "work", at_step=step, **options)

    def _run(self, script, lane, holder, **named):
        # Any run time will do that is quick enough for a claim to take several runs.
        named = {"spacing": 0, "timed_runs": 1, "run_time": 8, **named}
        reply = by_name(self.store.run(f"jobs/{script}", lane=lane, holder=holder, **named))
        publish(self.runtime, reply["sends"])
        return reply

    def _go_on(self, moves):
        for move in moves:
            getattr(self, move)()


def test_jobs_agree_with_the_model(scheduler, shared_redis, monkeypatch):
    # These few jobs would seldom pile up to the real threshold.
    batch_from(monkeypatch, 2)

    @scheduler.app.task(name="work", shared=False)
    def work(argument): ...

    run_state_machine_as_test(
        lambda: JobMachine(scheduler, shared_redis.url),
        settings=settings(
            max_examples=LONG_SEARCH or 25,
            stateful_step_count=50,
            derandomize=not LONG_SEARCH,
            phases=[Phase.generate],
            database=None,
            deadline=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
