from __future__ import annotations

from typing import TYPE_CHECKING

import click

from acctsched.cli.commands.values import RATE, as_bad_usage
from acctsched.cli.output import json_option, print_json, print_text_table, say
from acctsched.cli.project import Project
from acctsched.diagnosis.wording import distance
from acctsched.errors import unknown_name
from acctsched.limits.quota import Quota

if TYPE_CHECKING:
    from acctsched.control.status import Status
    from acctsched.limits.stored import QuotaStatus

HEADINGS = ["quota", "rate", "in flight", "set by", "hold ends", "fleets"]
WHEN_STORED = "A quota is stored once a worker that declares it has started."


@click.command()
@click.argument("name", required=False)
@click.option("--rate", type=RATE, help="Calls in a unit of time, such as 100/m or 20/10s.")
@click.option("--in-flight", type=click.IntRange(1), help="Calls at once, across all workers.")
@click.option("--reset", is_flag=True, help="Go back to the limits in the code.")
@json_option
@click.pass_obj
def limit(
    project: Project,
    name: str | None,
    rate: str | None,
    in_flight: int | None,
    reset: bool,
    as_json: bool,
) -> None:
    """List the quotas, or change one without a deploy.

    A change outlasts deploys, until --reset. A limit that is not given stays as it is.
    """
    overrides = rate is not None or in_flight is not None
    if overrides and reset:
        raise click.UsageError("--reset does not go with --rate or --in-flight.")
    if overrides or reset:
        if name is None:
            raise click.UsageError("Name the quota to change. `acctsched limit` lists them.")
        if overrides:
            with as_bad_usage():
                Quota(name, rate, in_flight)
        project.scheduler.set_limit(name, rate=rate, in_flight=in_flight)
    report = project.scheduler.status()
    quotas = [quota for quota in report.quotas if name in (None, quota.name)]
    if name is not None and not quotas:
        raise unknown_name("quota", name, [quota.name for quota in report.quotas], WHEN_STORED)
    if as_json:
        print_json(quotas if name is None else quotas[0])
    elif quotas:
        print_quotas(quotas, report)
    else:
        say(f"No quotas yet. {WHEN_STORED}")


def print_quotas(quotas: list[QuotaStatus], report: Status) -> None:
    print_text_table([HEADINGS, *(_row(quota, report) for quota in quotas)])


def _row(quota: QuotaStatus, report: Status) -> list[str]:
    return [
        quota.name,
        quota.rate or "-",
        f"{quota.running:,} of {quota.in_flight:,}" if quota.in_flight else "-",
        "operator" if quota.overridden else "code",
        distance(quota.held_until, report.now) if quota.held_until else "-",
        ", ".join(fleet.name for fleet in report.fleets if fleet.quota == quota.name),
    ]
