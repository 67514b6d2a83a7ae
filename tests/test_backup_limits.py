"""Quotas, keys and overrides through an export and a restore."""

import json

import pytest

from acctsched import Quota
from acctsched.testing import simulate
from tests.support.crowds import AWKWARD_KEY
from tests.support.fleets import new_scheduler

API = Quota("api", rate="5/s")
TENANT = Quota("tenant", rate="2/s", in_flight=1)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "backup"


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def limits_in(scheduler):
    report = scheduler.status()
    keys = [key for quota in report.quotas for key in scheduler.overridden_keys(quota.name)]
    return (
        [(each.quotas, each.paced) for each in report.fleets],
        [
            (each.bucket, each.rate, each.cap, each.in_flight, each.overridden)
            for each in (*report.quotas, *report.fixed_keys, *keys)
        ],
    )


def test_an_empty_store_gets_back_every_limit_and_override(scheduler, recorded, store_url, path):
    recorded([1], quota=[API, Quota("day", cap="100/d").per(AWKWARD_KEY)], paced=True)
    scheduler.set_limit("day", cap="50/d")
    scheduler.set_limit("day", key=AWKWARD_KEY, rate="1/m")
    scheduler.set_limit("tenant", in_flight=3)
    for key in range(510 if store_url else 3):
        scheduler.set_limit("tenant", key=key, cap=f"{key + 1}/h")
    before = limits_in(scheduler)
    scheduler.export(path)
    scheduler.export(path)

    with simulate(fresh := new_scheduler(), redis_url=store_url):
        fresh.restore(path, dry_run=True)
        assert fresh.quotas() == []
        fresh.restore(path)

        assert limits_in(fresh) == before
    assert before[0] == [(["api", "day"], True)]


@pytest.mark.parametrize(("replace", "in_flight"), [(False, 9), (True, 2)])
def test_live_overrides_stay_unless_they_are_replaced(scheduler, sim, path, replace, in_flight):
    for key in (None, "a", "reset"):
        scheduler.set_limit("tenant", key=key, in_flight=2)
    scheduler.export(path)
    for key in (None, "a", "new"):
        scheduler.set_limit("tenant", key=key, in_flight=9)
    scheduler.set_limit("tenant", key="reset")

    scheduler.restore(path, replace=replace)

    assert scheduler.quota("tenant").in_flight == in_flight
    keys = {each.key: each.in_flight for each in scheduler.overridden_keys("tenant")}
    assert keys == {"a": in_flight, "new": 9, "reset": 2}


@pytest.mark.parametrize(
    ("options", "override"),
    [
        ({"paced": True}, None),
        ({"quota": [API, TENANT]}, None),
        ({"quota": API.per("eu")}, None),
        ({"quota": API}, {"quota": "api", "cap": "5/d"}),
        ({"quota": API}, {"quota": "api", "key": "eu", "rate": "1/s"}),
        ({}, {"quota": "tenant", "rate": "1/s"}),
    ],
)
def test_what_the_first_release_would_lose_needs_version_2(
    scheduler, recorded, path, options, override
):
    recorded([1], **options)
    if override:
        scheduler.set_limit(**override)

    scheduler.export(path)

    assert lines_of(path)[0]["version"] == 2


def test_one_plain_quota_is_saved_as_the_first_release_saved_it(scheduler, recorded, path):
    recorded([1], quota=API)
    scheduler.set_limit("api", in_flight=2)
    with scheduler.take(TENANT.per("a")):
        scheduler.export(path)

    header, fleet, *_ = lines_of(path)

    assert header["version"] == 1
    assert fleet["limits"] == {"calls": "5", "window": "1000", "in_flight": "0"}
    assert (fleet["overrides"], "paced" in fleet["definition"]) == ({"in_flight": "2"}, False)
