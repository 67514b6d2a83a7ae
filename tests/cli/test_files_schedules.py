import io
import json
from datetime import timedelta

import openpyxl
import pytest

from acctsched import AcctschedError, Cron
from acctsched.cli.files.options import Reading
from acctsched.cli.files.reader import checked_ids
from tests.support.fleets import new_scheduler

TOKYO = "0 8,20 * * * tz=Asia/Tokyo spread=2h"
ROWS = [(1, "15m"), (2, None), (3, TOKYO)]
OBJECTS = [{"id": number, "plan": plan} for number, plan in ROWS]


def pairs_in(content, column="plan"):
    fleet = new_scheduler().fleet("shops", every="15m")(print)
    file = io.BytesIO(content.encode() if isinstance(content, str) else content)
    with checked_ids(file, fleet, Reading(schedule_column=column), tick=60_000) as checked:
        return list(checked.pairs(lambda done: None))


def workbook(*rows):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    book.save(file)
    return file.getvalue()


FORMATS = {
    "csv": f'id,plan\n1,15m\n2,\n3,"{TOKYO}"\n',
    "padded": f"Plan;ID\n 15m ;1\n ;2\n{TOKYO.replace(' ', '  ')};3\n",
    "no last separator": f"id;plan\n1;15m\n2\n3;{TOKYO}\n",
    "mysql": f"id\tplan\n1\t15m\n2\tNULL\n3\t{TOKYO}\n",
    "psql": f" id | plan\n----+{'-' * 38}\n  1 | 15m\n  2 |\n  3 | {TOKYO}\n(3 rows)\n",
    "json": json.dumps({"data": OBJECTS}),
    "json lines": "\n".join(map(json.dumps, OBJECTS)),
    "xlsx": workbook(("id", "plan"), *ROWS),
}


@pytest.mark.parametrize("form", FORMATS)
def test_each_format_gives_every_id_its_schedule(form):
    cron = Cron("0 8,20 * * *", "Asia/Tokyo", "2h")

    assert pairs_in(FORMATS[form]) == [(1, "15m"), (2, None), (3, cron)]


def test_a_schedule_may_be_a_nested_field():
    assert pairs_in('[{"id": 1, "plan": {"every": "@daily"}}]', "plan.every") == [
        (1, Cron("@daily"))
    ]


@pytest.mark.parametrize(
    ("cell", "period"),
    [
        ("00:15:00", "15m"),
        ("1 day", "1d"),
        ("1 day 06:00:00", "1d6h"),
        ("14 days", "14d"),
        ("168:00:00", "7d"),
        ("01:30:00.000000", "1h30m"),
    ],
)
def test_a_databases_interval_is_a_period(cell, period):
    assert pairs_in(f"id,plan\n1,{cell}\n") == [(1, period)]


def test_a_sheets_duration_is_a_period():
    rows = (1, timedelta(minutes=15)), (2, timedelta(hours=30))

    assert pairs_in(workbook(("id", "plan"), *rows)) == [(1, "15m"), (2, "1d6h")]


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("00:01:30", "not a whole number of 1m steps"),
        ("00:15:00.5", "not a whole number of 1m steps"),
        ("00:00:00", "above zero"),
        ("1 mon", "Months and years differ in length"),
        ("1 year 2 mons 3 days 04:00:00", "Months and years differ in length"),
        ("-00:15:00", "a number with a unit"),
        ("1 day -01:00:00", "a number with a unit"),
        ("08:00", "a number with a unit"),
        ("999999999999 days", "100 years"),
        ("90s", "not a whole number of 1m steps"),
        ("900", "a number with a unit"),
        ("0 8 * *", "has 4 fields"),
        ("0 8 * * * Asia/Tokyo", "has 6 fields"),
        ("0 8 30 2 *", "cron expression '0 8 30 2 *'"),
        ("0 8 * * * tz=Tokio", "Tokio"),
        ("0 8 * * * spread=90s", "The spread"),
        ("0 8 * * * tz=UTC tz=Asia/Tokyo", "twice"),
        ("1d tz=Asia/Tokyo", "Only a cron expression"),
    ],
)
def test_a_bad_schedule_names_its_line_and_account(cell, cause):
    with pytest.raises(AcctschedError, match="line 3: account 42 has the schedule") as refusal:
        pairs_in(f"id,plan\n1,15m\n42,{cell}\n")

    assert cause in str(refusal.value)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("id,tier\n1,15m\n", "no column is named 'plan'"),
        ("id,plan,Plan\n1,15m,1h\n", "Rename one"),
        ("id,name,plan\n1,15m\n", "line 2: it has 2 cells"),
        ("id,plan\n1,0 8,20 * * *\n", "quote any value"),
        ("1\n2\n", "needs a header"),
        ("[1, 2]", "needs a header"),
        (workbook([1], [2]), "needs a header"),
        ('[{"id": 1, "plan": "1h"}, {"id": 2}]', "item 2: no column is named 'plan'"),
        ('[{"id": 1, "plan": false}]', "item 1: account 1 has the schedule"),
    ],
    ids=range(9),
)
def test_a_schedule_that_cannot_be_found_is_not_taken_for_the_fleets(content, cause):
    with pytest.raises(AcctschedError, match=cause):
        pairs_in(content)
