from datetime import UTC, datetime, timedelta

import pytest

from acctsched.testing import simulate
from tests.support.fleets import minute_of
from tests.support.jobs import Work, raise_error


def test_a_restart_across_the_hour_runs_it_once_late(scheduler, sim, work):
    scheduler.schedule_cron("hourly", work.task, "0 * * * *")
    sim.advance("58m")
    sim.skip("4m")
    sim.tick()
    assert work.minutes() == [63]
    assert minute_of(scheduler.describe("hourly").next_due) == 120


@pytest.mark.parametrize("how", ["every", "cron"])
@pytest.mark.parametrize(
    ("policy", "late_runs"),
    [
        ({}, 1),
        ({"missed": "skip"}, 0),
        ({"missed": "all"}, 5),
        ({"missed": "all", "max_missed": 3}, 3),
    ],
)
def test_missed_turns_follow_the_policy_and_are_counted(
    scheduler, sim, work, how, policy, late_runs
):
    when = {"every": "10m", "cron": "*/10 * * * *"}[how]
    getattr(scheduler, f"schedule_{how}")("job", work.task, when, **policy)
    sim.skip("54m")
    sim.advance("6m")
    assert work.minutes() == [55] * late_runs + [60]
    assert scheduler.describe("job").skipped == 5 - late_runs


def test_skip_still_runs_a_turn_within_its_step(scheduler, sim, work):
    scheduler.schedule_every("job", work.task, every="10m", missed="skip")
    sim.skip("20m50s")
    assert scheduler.tick().jobs == ["job"]
    assert scheduler.describe("job").skipped == 1


@pytest.mark.parametrize(
    ("overlap", "minutes", "skipped"), [("skip", [1, 4], 2), ("allow", [1, 2, 3, 4], 0)]
)
def test_turns_during_a_long_run(scheduler, sim, store, work, overlap, minutes, skipped):
    def take_150_seconds():
        del work.acts[""]
        sim.advance("150s")

    store.lease = 600_000  # no heartbeat follows a manual clock
    store._preamble.cache_clear()
    work.acts[""] = take_150_seconds
    scheduler.schedule_every("job", work.task, every="1m", overlap=overlap)
    sim.advance("4m")
    assert (work.minutes(), scheduler.describe("job").skipped) == (minutes, skipped)


def test_retries_back_off_and_stop(scheduler, sim, work):
    work.acts[""] = raise_error
    scheduler.schedule("job", work.task, at_step=1, retries=3)
    sim.advance("2m")
    described = scheduler.describe("job")
    assert (described.state, minute_of(described.next_due)) == ("error", 4)
    sim.advance("30m")
    assert work.minutes() == [1, 2, 4, 8]
    assert scheduler.describe("job").next_due is None


def test_a_retry_never_displaces_a_regular_turn(scheduler, sim, work):
    work.acts[""] = raise_error
    scheduler.schedule_every("job", work.task, every="3m", retries=5)
    sim.advance("7m")
    assert (work.minutes(), scheduler.describe("job").skipped) == ([3, 4, 6, 7], 0)


@pytest.mark.parametrize("how", ["every", "cron"])
def test_jitter_is_stable_bounded_and_spread(scheduler, sim, work, how):
    when = {"every": "10m", "cron": "*/10 * * * *"}[how]
    names = [f"job-{each}" for each in range(12)]
    for name in names:
        getattr(scheduler, f"schedule_{how}")(name, work.task, when, jitter="5m", args=[name])
    sim.advance("25m")
    offsets = [{round(minute % 10, 6) for minute in work.minutes(name)} for name in names]
    assert all(len(each) == 1 and max(each) < 5 for each in offsets)
    assert len(set.union(*offsets)) == 12


@pytest.mark.parametrize(
    "end", [{"max_runs": 3}, {"until": datetime(1970, 1, 1, 0, 6, tzinfo=UTC)}]
)
def test_a_series_ends_at_its_count_or_time(scheduler, sim, work, end):
    scheduler.schedule_every("job", work.task, every="2m", **end)
    sim.advance("20m")
    assert work.minutes() == [2, 4, 6]
    assert (scheduler.describe("job").state, scheduler.pending()) == ("done", [])


def test_scheduled_again_in_the_repeated_hour_it_does_not_run_twice(scheduler, store_url):
    with simulate(scheduler, datetime(2027, 11, 7, 5, 29, tzinfo=UTC), store_url) as sim:
        work = Work(scheduler, sim)
        scheduler.schedule_cron("job", work.task, "30 1 * * *", tz="America/New_York")
        sim.advance("41m")
        scheduler.cancel("job")
        scheduler.schedule_cron("job", work.task, "30 1 * * *", tz="America/New_York")
        assert len(work.runs) == 1
        assert scheduler.describe("job").next_due == datetime(2027, 11, 8, 6, 30, tzinfo=UTC)


def test_a_series_resumes_after_the_clock_jumps_ahead_and_returns(scheduler, sim, work):
    scheduler.schedule_every("job", work.task, every="10m", retries=1)
    work.acts[""] = raise_error
    sim.skip(timedelta(days=1000))
    sim.tick()
    work.acts.clear()
    sim._now = 0
    work.runs.clear()
    sim.advance("20m")
    assert work.minutes() == [1, 10, 20]  # its retry, and then its turns


def test_a_series_that_would_end_before_its_first_turn_is_done(scheduler, sim, work):
    scheduler.schedule_every("job", work.task, every="1d", until=sim.now)
    assert (scheduler.describe("job").state, scheduler.preview("job")) == ("done", [])
