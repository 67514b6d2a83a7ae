from datetime import UTC, datetime

import pytest
from celery.schedules import crontab
from cronsim import CronSim

from acctsched.core.durations import instant_ms, to_datetime
from acctsched.jobs.timing import Timing


def upcoming(expression, start, count, tz="UTC", both_days=False):
    now = instant_ms(datetime.fromisoformat(f"2027-{start}").replace(tzinfo=UTC), "start")
    turns = Timing.cron_of(expression, tz, both_days).upcoming(now, count)
    return ", ".join(f"{to_datetime(turn):%m-%d %H:%M}" for turn in turns)


def test_local_time_holds_across_the_spring_change():
    turns = upcoming("4 16 * * *", "03-13", 3, "America/New_York")
    assert turns == "03-13 21:04, 03-14 20:04, 03-15 20:04"


def test_a_time_that_is_skipped_in_spring_runs_when_the_gap_ends():
    turns = upcoming("30 2 * * *", "03-27", 3, "Europe/Amsterdam")
    assert turns == "03-27 01:30, 03-28 01:00, 03-29 00:30"


def test_an_hourly_job_runs_in_both_of_autumns_repeated_hours():
    turns = upcoming("0 * * * *", "11-07 07:30", 3, "America/Los_Angeles")
    assert turns == "11-07 08:00, 11-07 09:00, 11-07 10:00"


@pytest.mark.parametrize("start", ["11-07 05:30", "11-07 06:10"])
def test_a_fixed_time_in_the_repeated_hour_runs_once(start):
    assert upcoming("30 1 * * *", start, 1, "America/New_York") == "11-08 06:30"


def test_either_day_field_matches_unless_both_are_asked_for():
    assert upcoming("0 22 1-7 * 6", "02-06 23:00", 3) == "02-07 22:00, 02-13 22:00, 02-20 22:00"
    assert upcoming("0 22 1-7 * 6", "02-06 23:00", 1, both_days=True) == "03-06 22:00"


@pytest.mark.parametrize(
    ("expression", "turn"),
    [
        ("0 0 * * 0", "02-07 00:00"),
        ("0 0 * * 7", "02-07 00:00"),
        ("0 0 * * SUN", "02-07 00:00"),
        ("0 0 L * *", "02-28 00:00"),
        ("@daily", "02-02 00:00"),
        ("@HOURLY", "02-01 11:00"),
    ],
)
def test_the_usual_spellings_work(expression, turn):
    assert upcoming(expression, "02-01 10:00", 1) == turn


@pytest.mark.parametrize(
    "expression",
    [
        "0 23-6 * * *",
        "50-10/7 22-3/2 * * *",
        "0 9 * * SAT-SUN",
        "0 9 * * fri-tue/2",
        "0 9 28-3 NOV-MAR *",
        "0 9 * january,September thursday",
        "0 9 * * monday-wednesday,6-0",
    ],
)
def test_celerys_spellings_mean_what_they_do_there(expression):
    minute, hour, day, month, weekday = expression.split()
    theirs = crontab(minute, hour, weekday, day, month)
    ours = CronSim(Timing.cron_of(expression, "UTC").cron.expression, datetime.now(UTC))
    assert (ours.minutes, ours.hours) == (theirs.minute, theirs.hour)
    assert (ours.days, ours.months) == (theirs.day_of_month, theirs.month_of_year)
    assert {day % 7 for day in ours.weekdays} == theirs.day_of_week


def test_the_latest_turns_are_found_beyond_those_that_are_counted():
    month = 30 * 86_400_000
    count, latest = Timing.cron_of("* * * * *", "UTC").turns_between(0, month, 2)
    assert (count, latest) == (10_000, [month - 60_000, month])
