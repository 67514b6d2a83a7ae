"""When jobs start, and in what order."""

from datetime import UTC, datetime, timedelta

import pytest
from celery import Celery
from hypothesis import given, settings
from hypothesis import strategies as st

from acctsched import AcctschedError, Scheduler
from acctsched.testing import simulate
from tests.support.fleets import minute_of
from tests.support.jobs import Work


def test_each_tick_starts_what_is_due_in_the_order_first_scheduled(scheduler, sim, work):
    scheduler.schedule("backup", work.task, at_step=1)
    scheduler.schedule("report", work.task, at_step=2)
    scheduler.schedule_every("heartbeat", work.task, steps=2, first_step=1)
    assert scheduler.pending() == ["backup", "report", "heartbeat"]
    assert [sim.tick().jobs for _ in range(3)] == [
        ["backup", "heartbeat"],
        ["report"],
        ["heartbeat"],
    ]
    assert (scheduler.pending(), scheduler.step) == (["heartbeat"], 3)
    assert [scheduler.describe(name).state for name in ("backup", "heartbeat")] == [
        "done",
        "pending",
    ]


def test_a_job_never_runs_early(scheduler, sim, work):
    scheduler.schedule("report", "work", at_step=3)
    assert [sim.tick().jobs, sim.tick().jobs, scheduler.tick().jobs] == [[], [], []]
    assert (scheduler.pending(), work.runs) == (["report"], [])
    assert sim.tick().jobs == ["report"]


def test_an_instant_between_steps_is_kept_exactly(scheduler, sim, work):
    scheduler.schedule("once", work.task, at=sim.now + timedelta(seconds=150), args=["once"])
    scheduler.schedule_every("often", work.task, "45s", args=["often"])
    sim.advance("3m")
    assert (work.minutes("once"), work.minutes("often")) == ([2.5], [0.75, 1.5, 2.25, 3])


def test_a_step_already_past_runs_at_once(scheduler, sim, work):
    sim.advance("5m10s")
    scheduler.schedule("late", work.task, at_step=2)
    sim.advance("0s")
    assert len(work.runs) == 1


def test_scheduling_again_replaces_and_keeps_the_place_in_line(scheduler, sim, work):
    scheduler.schedule("a", work.task, at_step=5, args=["old"])
    scheduler.schedule("b", work.task, at_step=1, args=["b"])
    scheduler.schedule("a", work.task, at_step=1, kwargs={"label": "new"})
    sim.advance("10m")
    assert work.runs == [("new", 1), ("b", 1)]


def test_scheduling_the_same_again_moves_nothing(scheduler, sim, work):
    for _ in range(13):
        scheduler.schedule_every("hourly", work.task, every="1h", args=["hourly"])
        scheduler.schedule("once", work.task, at_step=15, args=["once"])
        sim.advance("10m")
    assert work.runs == [("once", 15), ("hourly", 60), ("hourly", 120)]


def test_new_arguments_alone_keep_the_times(scheduler, sim, work):
    scheduler.schedule_every("job", work.task, every="10m", args=["old"])
    sim.advance("5m")
    scheduler.schedule_every("job", work.task, every="10m", args=["new"])
    sim.advance("5m")
    assert work.runs == [("new", 10)]


def test_a_manual_run_and_a_pause_leave_the_grid_alone(scheduler, sim, work):
    scheduler.schedule_every("job", work.task, every="10m")
    sim.advance("13m")
    scheduler.run_now("job")
    scheduler.run_now("job")
    sim.advance("10m")
    scheduler.pause("job")
    sim.advance("22m")
    assert (scheduler.describe("job").state, scheduler.describe("job").next_due) == ("paused", None)
    scheduler.resume("job")
    sim.advance("15m")
    assert work.minutes() == [10, 13, 20, 50, 60]
    assert scheduler.describe("job").skipped == 2


def test_a_paused_one_off_waits_and_can_still_be_run_by_hand(scheduler, sim, work):
    scheduler.schedule("job", work.task, at_step=1)
    scheduler.pause("job")
    sim.advance("3m")
    scheduler.run_now("job")
    sim.advance("2m")
    scheduler.resume("job")
    sim.advance("3m")
    assert (work.minutes(), scheduler.describe("job").state) == ([3, 5], "done")


def test_delayed_calls_go_by_deadline_and_then_by_sequence(scheduler, sim):
    lines = []

    @scheduler.app.task(shared=False)
    def count(direction, n, delay):
        lines.append(f"{direction} {n}")
        if n != {"down": 1, "up": 4}[direction]:
            scheduler.call_later(
                delay, count, direction, n + (1 if direction == "up" else -1), delay
            )

    name = scheduler.call_soon(count, "down", 5, 4)
    scheduler.call_soon(count, "up", 0, delay=1)
    assert scheduler.pending() == []
    assert sim.tick().jobs == []
    assert (
        ", ".join(lines) == "down 5, up 0, up 1, up 2, up 3, down 4, up 4, down 3, down 2, down 1"
    )
    assert scheduler.describe(name).state == "done"

    lines.clear()
    scheduler.call_soon(count, "down", 5, 0)
    scheduler.call_soon(count, "up", 0, 0)
    sim.advance("0s")
    assert [line.split()[0] for line in lines] == ["down", "up"] * 5


def test_nothing_waits_in_the_broker_for_longer_than_a_tick(scheduler, sim, work):
    with scheduler.bulk() as jobs:
        for each in range(600):
            jobs.schedule(f"job-{each}", work.task, at=sim.now + timedelta(days=7, seconds=1))
    scheduler.call_later("150s", work.task)
    sim.tick()
    assert (list(sim._host.messages), sim._host.timers) == ([], [])
    sim.advance("2m")
    assert work.minutes() == [2.5]


def test_a_burst_runs_once_each_and_in_order(scheduler, sim, work):
    names = [f"job-{each}" for each in range(450, 0, -1)]
    with scheduler.bulk() as jobs:
        for name in names:
            jobs.schedule(name, work.task, at_step=1, args=[name])
    assert sim.tick().jobs == work.labels == names


def test_jobs_are_listed_a_page_at_a_time_by_next_turn(scheduler, sim, work):
    for step in (3, 1, 4, 2):
        scheduler.schedule(f"at-{step}", work.task, at_step=step)
    sim.tick()
    pages = [[job.name for job in scheduler.jobs(offset, 2)] for offset in (0, 2, 4)]
    assert pages == [["at-2", "at-3"], ["at-4", "at-1"], []]


def test_preview_follows_the_grid_and_its_end(scheduler, work):
    scheduler.schedule_every("job", work.task, every="10m", first_step=3, max_runs=3)
    assert list(map(minute_of, scheduler.preview("job"))) == [3, 13, 23]


def test_finished_jobs_are_kept_for_a_while_and_leave_nothing(scheduler, sim, store, work):
    work.acts["bad"] = lambda: 1 / 0
    scheduler.schedule("good", work.task, at_step=1)
    scheduler.schedule("bad", work.task, at_step=1, args=["bad"])
    scheduler.call_soon(work.task)
    sim.tick()
    for wait, kept in (("1h", {"good", "bad"}), ("1d", {"bad"}), ("6d", set())):
        sim.skip(wait)
        sim.tick()
        assert {job.name for job in scheduler.jobs()} == kept
    left = {key.removeprefix(store.root) for key in store.client.keys(f"{store.root}*")}
    assert left == {"meta", "jobs:tasks", "jobs:queue:celery\twork\t\tbatch"}


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("schedule_cron", {"expression": "0 0 31 2 *"}, "day-of-month|never matches"),
        ("schedule_cron", {"expression": "0 0 */20 * 1L"}, "never matches"),
        ("schedule_cron", {"expression": "0 0 0 * * *"}, "6 fields"),
        ("schedule_cron", {"expression": "61 * * * *"}, "minute"),
        ("schedule_cron", {"expression": "@daily", "tz": "Mars/Olympus"}, "time zone"),
        ("schedule_cron", {"expression": "@daily", "tz": "../etc"}, "time zone"),
        ("schedule", {"at": datetime(2027, 2, 1)}, "naive"),  # noqa: DTZ001
        ("schedule", {}, "one of at="),
        ("schedule_every", {"every": "0s"}, "interval"),
        ("schedule_every", {"steps": 0}, "interval"),
        ("schedule", {"at_step": 1, "args": [datetime.now(UTC)]}, "must be JSON.*datetime"),
        ("schedule", {"at_step": 1, "args": [float("nan")]}, "must be JSON"),
        ("schedule", {"at_step": 1, "args": [{1: "a"}]}, "keys of a dict"),
        ("schedule", {"at_step": 1, "args": "abc"}, "list or tuple"),
        ("schedule", {"at_step": 1, "args": ["x" * 256_001]}, "256 kB"),
        ("schedule", {"at_step": 1, "args": [1, 2]}, "do not fit"),
        ("schedule", {"at_step": 1, "missed": "never"}, "'once' or 'skip' or 'all'"),
        ("schedule", {"at_step": 1, "retrys": 1}, "Did you mean 'retries'"),
        ("schedule", {"at_step": 1, "options": {"eta": 1}}, "without"),
    ],
)
def test_bad_input_is_refused_with_nothing_stored(scheduler, work, method, arguments, message):
    with pytest.raises(AcctschedError, match=message):
        getattr(scheduler, method)("job", work.task, **arguments)
    assert scheduler.jobs() == []


def test_a_plain_function_is_not_a_target(scheduler, sim):
    with pytest.raises(AcctschedError, match="Celery task or its name"):
        scheduler.call_soon(lambda: None)


def test_one_bad_job_in_bulk_stores_none(scheduler, work):
    def schedule_both():
        with scheduler.bulk() as jobs:
            jobs.schedule("good", work.task, at_step=1)
            jobs.schedule_cron("bad", work.task, "nonsense")

    with pytest.raises(AcctschedError):
        schedule_both()
    assert scheduler.pending() == []


NAMES = st.sampled_from(["a", "b", "c:d", "é"])
ACTIONS = st.one_of(
    st.tuples(st.just("once"), NAMES, st.integers(1, 4)),
    st.tuples(st.just("every"), NAMES, st.integers(1, 4)),
    st.tuples(st.sampled_from(["cancel", "pause", "resume"]), NAMES, st.just(0)),
    st.tuples(st.sampled_from(["tick", "tick", "outage"]), st.just(""), st.integers(1, 5)),
)


class Model:
    """The scheduler as a plain list."""

    def __init__(self):
        self.step, self.rows = 0, []

    def find(self, name):
        return next((row for row in self.rows if row["name"] == name), None)

    def put(self, name, due, every):
        row = self.find(name)
        if not row:
            self.rows.append(row := {"name": name, "paused": False, "every": None})
        if not (every and every == row["every"]):
            row.update(due=due, every=every)

    def tick(self):
        self.step += 1
        started = []
        for row in sorted(self.rows, key=lambda row: row["due"]):
            if row["due"] <= self.step and not row["paused"]:
                started.append(row["name"])
                if not row["every"]:
                    self.rows.remove(row)
            while row["every"] and row["due"] <= self.step:
                row["due"] += row["every"]
        return started


@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(st.lists(ACTIONS, min_size=10, max_size=40))
def test_the_scheduler_agrees_with_a_plain_list(shared_redis, actions):
    scheduler, model = Scheduler(Celery(set_as_current=False)), Model()
    with simulate(scheduler, redis_url=shared_redis.url) as sim:
        work = Work(scheduler, sim)
        for action, name, count in actions:
            row = model.find(name)
            if action == "once":
                scheduler.schedule(name, work.task, at_step=model.step + count, args=[name])
                model.put(name, model.step + count, None)
            elif action == "every":
                scheduler.schedule_every(name, work.task, steps=count, args=[name])
                model.put(name, model.step + count, count)
            elif action == "cancel" and row:
                assert scheduler.cancel(name)
                model.rows.remove(row)
            elif (action == "pause" and row and row["every"]) or (action == "resume" and row):
                getattr(scheduler, action)(name)
                row["paused"] = action == "pause"
            elif action in ("tick", "outage") and not any(
                r["paused"] and not r["every"] for r in model.rows
            ):
                missed = count if action == "outage" else 0
                sim.skip(f"{missed}m")
                model.step += missed
                work.runs.clear()
                assert sim.tick().jobs == model.tick() == work.labels
            assert scheduler.pending() == [row["name"] for row in model.rows]


def test_a_bulk_refuses_a_job_after_its_block_has_ended(scheduler, sim, work):
    with scheduler.bulk() as jobs:
        jobs.schedule("inside", work.task, at_step=1)
    with pytest.raises(AcctschedError, match="inside the `with` block"):
        jobs.schedule("outside", work.task, at_step=1)
