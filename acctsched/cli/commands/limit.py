from __future__ import annotations

from dataclasses import astuple
from itertools import islice
from typing import TYPE_CHECKING

import click

from acctsched.cli.commands.values import CAP, RATE, as_bad_usage
from acctsched.cli.output import json_option, print_json, print_text_table, say, shown_fields
from acctsched.cli.project import Project
from acctsched.diagnosis.quotas import QuotaRow, keys_by_quota, quota_label, quota_rows
from acctsched.diagnosis.wording import counted
from acctsched.limits.quota import limit_fields, stored_key

if TYPE_CHECKING:
    from acctsched import Scheduler

HEADINGS = ["quota", "rate", "cap", "in flight", "held back by", "waiting", "set by", "fleets"]
WHEN_STORED = "A quota is stored once a worker declares a fleet with it, or `take` uses it."
MOST_KEYS = 10
MOST_OVERRIDES = 50


@click.command()
@click.argument("name", required=False)
@click.option("--key", help="Show or change only this key of the quota.")
@click.option("--rate", type=RATE, help="Evenly spaced calls in a time, such as 100/m or 20/10s.")
@click.option("--cap", type=CAP, help="Calls in any window, with bursts, such as 10000/d.")
@click.option("--in-flight", type=click.IntRange(1), help="Calls at once, across all workers.")
@click.option("--reset", is_flag=True, help="Go back to the code's limits; a key, to its quota's.")
@click.option("--end-hold", is_flag=True, help="End a hold that a RetryAfter has put on it.")
@json_option
@click.pass_obj
def limit(
    project: Project,
    name: str | None,
    key: str | None,
    rate: str | None,
    cap: str | None,
    in_flight: int | None,
    reset: bool,
    end_hold: bool,
    as_json: bool,
) -> None:
    """Show the quotas and their use, or change one without a deploy.

    A change outlasts deploys, until --reset. A limit that is not given stays as it is.
    """
    overrides = (rate, cap, in_flight) != (None, None, None)
    if overrides and reset:
        raise click.UsageError("--reset does not go with --rate, --cap or --in-flight.")
    if name is None:
        if overrides or reset or end_hold or key is not None:
            raise click.UsageError("Name the quota. `acctsched limit` lists them.")
        _show_all(project.scheduler, as_json)
        return
    with as_bad_usage():
        limit_fields(rate, in_flight, cap)
        stored_key(key or "")
    scheduler = project.scheduler
    if overrides or reset:
        scheduler.set_limit(name, key=key, rate=rate, cap=cap, in_flight=in_flight)
    if end_hold:
        outcome = _end_hold(scheduler, name, key)
        if not as_json:
            say(outcome)
    _show_one(scheduler, name, key, as_json)


def print_quotas(rows: list[QuotaRow]) -> None:
    print_text_table([HEADINGS, *map(_cells, rows)])


def _end_hold(scheduler: Scheduler, name: str, key: str | None) -> str:
    before = scheduler.quota(name, key=key)
    scheduler.end_hold(name, key=key)
    label = quota_label(name, before.key)
    if key is not None and scheduler.quota(name).held_until:
        return f"All of quota {name} is held, and so is this key. Leave out --key to end that."
    if before.held_until:
        return f"Ended the hold on quota {label}. Work follows within a step."
    advice = " A key's own hold needs --key." if key is None else ""
    return f"There was no hold on quota {label}.{advice}"


def _show_all(scheduler: Scheduler, as_json: bool) -> None:
    report = scheduler.status()
    if as_json:
        print_json(report.quotas)
    elif report.quotas:
        print_quotas(quota_rows(report.quotas, report, most_keys=MOST_KEYS))
        if any(quota.key_overrides for quota in report.quotas):
            say("`acctsched limit NAME` lists the keys that an operator has given limits.")
    else:
        say(f"No quotas yet. {WHEN_STORED}")


def _show_one(scheduler: Scheduler, name: str, key: str | None, as_json: bool) -> None:
    quota, report = scheduler.quota(name, key=key), scheduler.status()
    overridden = scheduler.overridden_keys(name) if quota.key_overrides else ()
    if as_json:
        keys = {"fixed_keys": keys_by_quota(report)[name], "overridden_keys": list(overridden)}
        print_json(shown_fields(quota) | (keys if key is None else {}))
        return
    shown = list(islice(overridden, MOST_OVERRIDES))
    print_quotas(quota_rows([quota], report, most_keys=MOST_KEYS, more_keys=shown))
    if (more := quota.key_overrides - MOST_OVERRIDES) > 0:
        say(f"An operator has set the limits of {counted(more, 'more key')}. --json lists all.")


def _cells(row: QuotaRow) -> list[str]:
    name, is_key, *cells = astuple(row)
    return ["  " * is_key + name, *(cell or "-" for cell in cells)]
