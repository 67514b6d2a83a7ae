"""The options that give one schedule to all the accounts of an edit."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import click

from acctsched.cli.commands.values import CRON, DURATION, ZONE, as_bad_usage

if TYPE_CHECKING:
    from acctsched.fleets.schedules import GivenSchedule

SCHEDULE_OPTIONS = [
    click.option("--every", type=DURATION, help="Give the accounts this period."),
    click.option("--cron", type=CRON, help="Give the accounts this cron schedule."),
    click.option("--tz", type=ZONE, help="The zone of --cron [UTC]."),
    click.option("--spread", type=DURATION, help="Spread each turn of --cron over this long."),
    click.option("--fleet-schedule", is_flag=True, help="Put them on the fleet's schedule."),
]
schedule_column_option = click.option(
    "--schedule-column", metavar="NAME", help="The column or field that holds each one's schedule."
)


@dataclass(frozen=True)
class ScheduleOptions:
    every: str | None = None
    cron: str | None = None
    tz: str | None = None
    spread: str | None = None
    fleet_schedule: bool = False

    @property
    def is_given(self) -> bool:
        return bool(self.every or self.cron or self.fleet_schedule)

    @property
    def schedule(self) -> GivenSchedule:
        from acctsched.fleets.schedules import Cron

        return Cron(self.cron, self.tz or "UTC", self.spread) if self.cron else self.every

    def check_combination(self, column: str | None) -> None:
        if sum(map(bool, [self.every, self.cron, self.fleet_schedule, column])) > 1:
            raise click.UsageError(
                "Give only one of --every, --cron, --fleet-schedule and --schedule-column."
            )
        if (self.tz or self.spread) and not self.cron:
            raise click.UsageError("--tz and --spread go with --cron.")

    def check_steps(self, tick: int) -> None:
        from acctsched.fleets.schedules import Schedule

        if (given := self.schedule) is not None:
            with as_bad_usage():
                Schedule.of(given, tick, "these accounts")
