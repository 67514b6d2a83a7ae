import functools
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from acctsched import AcctschedError, current_run
from acctsched.core.durations import parse_duration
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


@pytest.mark.parametrize(("outage", "minutes"), [("88m", [89]), ("90m", [])])
def test_grace_says_how_late_a_turn_may_run(scheduler, sim, work, outage, minutes):
    scheduler.schedule_cron("job", work.task, "0 * * * *", missed="skip", grace="30m")
    sim.skip(outage)
    sim.tick()
    assert (work.minutes(), scheduler.describe("job").skipped) == (minutes, 1 - len(minutes))


def test_grace_without_skipping_is_refused(scheduler, sim, work):
    with pytest.raises(AcctschedError, match='missed="skip"'):
        scheduler.schedule_every("job", work.task, "1h", grace="5m")


def test_a_turn_that_no_tick_saw_during_a_pause_is_skipped(scheduler, sim, work):
    scheduler.schedule_cron("job", work.task, "5 * * * *")
    sim.advance("2m")
    scheduler.pause("job")
    sim.skip("10m")
    scheduler.resume("job")
    assert scheduler.describe("job").skipped == 1
    sim.advance("60m")
    assert work.minutes() == [65]


@pytest.mark.parametrize("change", [{"jitter": "30m"}, {"max_runs": 9}])
@pytest.mark.parametrize("how", ["every", "cron"])
def test_a_change_of_jitter_or_end_repeats_no_turn(scheduler, sim, work, how, change):
    when = {"every": "1h", "cron": "0 * * * *"}[how]
    first = sim.now + timedelta(hours=1)
    schedule = functools.partial(getattr(scheduler, f"schedule_{how}"), "job", work.task, when)
    schedule(first=first)
    sim.advance("61m")
    schedule(first=first, **change)
    sim.advance("90m")
    assert [minute // 60 for minute in work.minutes()] == [1, 2]


def test_taking_jitter_away_loses_no_turn(scheduler, sim, work):
    scheduler.schedule_cron("job", work.task, "0 * * * *", jitter="50m")
    sim.advance("1m")
    scheduler.schedule_cron("job", work.task, "0 * * * *")
    sim.advance("1m")
    assert work.minutes() == [1]


def test_a_cron_job_has_no_turn_before_its_start(scheduler, sim, work):
    scheduler.schedule_cron("job", work.task, "*/10 * * * *", first=sim.now + timedelta(minutes=20))
    sim.advance("35m")
    assert (work.minutes(), scheduler.describe("job").skipped) == ([20, 30], 0)


@pytest.mark.parametrize(
    ("first", "every", "local_times"),
    [
        ((3, 20, 9), "14d", ["03-20 09:00", "04-03 09:00", "04-17 09:00"]),
        ((3, 27, 2, 30), "1d", ["03-27 02:30", "03-28 03:30", "03-29 02:30"]),
        ((10, 30, 2, 30), "1d", ["10-30 02:30", "10-31 02:30", "11-01 02:30"]),
    ],
)
def test_whole_days_keep_their_local_hour(scheduler, store_url, first, every, local_times):
    paris = ZoneInfo("Europe/Paris")
    first = datetime(2027, *first, tzinfo=paris)
    with simulate(scheduler, first - timedelta(minutes=1), store_url) as sim:
        seen = []

        @scheduler.app.task(shared=False)
        def task():
            seen.append(f"{current_run().scheduled_for.astimezone(paris):%m-%d %H:%M}")

        scheduler.schedule_every("job", task, every, first=first, tz="Europe/Paris", missed="all")
        sim.skip(2.5 * parse_duration(every))
        sim.tick()
    assert seen == local_times


def test_a_zone_is_refused_for_an_interval_that_cannot_keep_its_hour(scheduler, sim, work):
    with pytest.raises(AcctschedError, match="whole days"):
        scheduler.schedule_every("job", work.task, "36h", tz="Europe/Paris")


@pytest.mark.parametrize(
    ("task_limits", "options", "timeout"),
    [
        ({}, {}, timedelta(hours=1)),
        ({}, {"timeout": False}, None),
        ({"soft_time_limit": 4 * 3600}, {}, timedelta(hours=4, minutes=1)),
        ({"time_limit": 90}, {"timeout": False}, timedelta(seconds=90)),
        ({"time_limit": 90}, {"timeout": "5m"}, timedelta(minutes=5)),
    ],
)
def test_the_timeout_never_cuts_the_tasks_own_limits_short_unasked(
    scheduler, sim, task_limits, options, timeout
):
    @scheduler.app.task(shared=False, **task_limits)
    def task(): ...

    scheduler.schedule("job", task, at_step=1, retries=2, options={"queue": "slow"}, **options)
    described = scheduler.describe("job")
    assert (described.timeout, described.queue, described.retries) == (timeout, "slow", 2)
    sim.tick()
    assert scheduler.describe("job").state == "done"


@pytest.mark.parametrize(
    ("change", "runs"), [({"max_runs": 3, "jitter": "1m"}, 3), ({"max_runs": 4}, 4)]
)
def test_a_change_of_jitter_or_max_runs_keeps_the_count_of_runs(scheduler, sim, work, change, runs):
    scheduler.schedule_every("job", work.task, every="10m", max_runs=3)
    sim.advance("21m")
    scheduler.schedule_every("job", work.task, every="10m", **change)
    sim.advance("1h")
    assert len(work.runs) == runs


@pytest.mark.parametrize(
    ("options", "stored_format"),
    [
        ({"retries": 1}, "1"),
        ({"batch": False}, "2"),
        ({"missed": "skip", "grace": "5m"}, "2"),
        ({"tz": "Asia/Tokyo"}, "2"),
    ],
)
def test_a_job_that_the_first_release_would_take_for_corrupt_raises_the_format(
    scheduler, sim, work, options, stored_format
):
    scheduler.schedule_every("job", work.task, every="1d", **options)
    assert sim._store.read_meta("format") == [stored_format]
