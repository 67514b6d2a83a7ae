"""A fleet's freshness, as the first thing that `status` says."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from acctsched.cli.output import printable, say
from acctsched.diagnosis.wording import counted, span

if TYPE_CHECKING:
    from acctsched.fleets.status.models import Freshness, Sample


def print_headline(name: str, freshness: Freshness, latest: Sample | None) -> None:
    colour = None if freshness.fresh is None else "yellow" if freshness.stale else "green"
    click.secho(printable(f"{name}: {_share(freshness)}"), fg=colour, bold=True)
    ages = {"p50": freshness.p50, "p99": freshness.p99, "worst": freshness.worst}
    if known := [f"{label} {span(age)}" for label, age in ages.items() if age is not None]:
        say(f"  Data age: {', '.join(known)}.")
    if latest:
        say(
            f"  A second: {latest.refreshed_per_second:,.2f} refreshed,"
            f" {latest.failed_per_second:,.2f} failed."
        )


def _share(freshness: Freshness) -> str:
    if not freshness.accounts:
        return "no accounts"
    if freshness.fresh is None:
        waiting = f"{counted(freshness.new, 'account')} waiting for a first call"
        return waiting if freshness.new else "every account is parked"
    new = f", {freshness.new:,} waiting for a first call" if freshness.new else ""
    return f"{freshness.percent:g}% fresh, {freshness.stale:,} stale{new}"
