"""Imported schedules are due when Celery's own would be."""

import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from celery import Celery
from celery.schedules import crontab, schedule

from acctsched.cli.importing.schedules import expression_of, timing_of
from acctsched.core.durations import instant_ms, to_datetime

FIELDS = {
    "minute": ["*", "*/7", "*/15,7", 0, "5-20/4", "50-10", [1, 2, 3, 59]],
    "hour": ["*", "*/5", 9, "22-6", "8-17/3", {4, 16}],
    "day_of_week": ["*", "*", "mon-fri", "fri-mon", "sunday", "*/2", 6],
    "day_of_month": ["*", "*", "1-7", "*/10", 13, "28-2", "2-30/2"],
    "month_of_year": ["*", "*", "*/3", "11-2", "jan,jul", 5],
}


def celerys_turns(when, zone, start, count):
    when.app = Celery(set_as_current=False)
    when.app.conf.timezone = zone
    turns = [start]
    when.nowfun = lambda: turns[-1].astimezone(ZoneInfo(zone))
    for _ in range(count):
        turns.append(turns[-1] + when.remaining_estimate(when.now()))
    return turns[1:]


def our_turns(when, zone, start, count):
    timing = timing_of(when, zone=ZoneInfo(zone), last_run=start, now=start)
    return [to_datetime(turn) for turn in timing.upcoming(instant_ms(start, "start"), count)]


def test_a_seeded_sample_of_crontabs_agrees_with_celery():
    chance = random.Random(3)
    for _ in range(300):
        when = crontab(**{field: chance.choice(specs) for field, specs in FIELDS.items()})
        zone = chance.choice(["UTC", "Asia/Kolkata", "America/Phoenix"])
        start = datetime(2027, 1, 1, tzinfo=UTC) + timedelta(seconds=chance.randrange(10**8))

        assert our_turns(when, zone, start, 12) == celerys_turns(when, zone, start, 12), when


def test_a_daily_crontab_follows_the_apps_zone_across_daylight_saving():
    case = crontab(4, 16), "America/New_York", datetime(2027, 3, 12, tzinfo=UTC), 4

    assert our_turns(*case) == celerys_turns(*case)


@pytest.mark.parametrize(
    ("seconds", "zone"),
    [
        (45, "UTC"),
        (420, "Europe/Paris"),
        (7200, "Asia/Kolkata"),
        (7200, "Europe/Paris"),
        (86_400, "Europe/Paris"),
        (3 * 86_400, "Asia/Tokyo"),
        (14 * 86_400, "Europe/Paris"),
        (2 * 86_400, "America/Santiago"),
    ],
)
def test_a_relative_interval_keeps_its_boundaries(seconds, zone):
    case = schedule(seconds, relative=True), zone, datetime(2027, 3, 27, 9, 41, 7, tzinfo=UTC), 20

    assert our_turns(*case) == celerys_turns(*case)


@pytest.mark.parametrize(
    ("when", "expression"),
    [
        (crontab("*/15", "*"), "*/15 * * * *"),
        (crontab("0,15,30,45", "0-23"), "0,15,30,45 0-23 * * *"),
        (crontab("*/30,7", "*/24", "fri-mon"), "*/30,7 */24 * * 0,1,5,6"),
    ],
)
def test_a_leading_star_is_neither_lost_nor_added(when, expression):
    assert expression_of(when) == expression
