"""The `acctsched` command: its options, its subcommands and how refusals are shown."""

import io
import sys
from typing import Any

import click

from acctsched.cli.commands.accounts import accounts
from acctsched.cli.commands.backup import export, restore
from acctsched.cli.commands.controls import park, refresh, retry, unpark
from acctsched.cli.commands.dashboard import dashboard
from acctsched.cli.commands.demo import demo
from acctsched.cli.commands.diagnosis import doctor, health, plan
from acctsched.cli.commands.errors import errors
from acctsched.cli.commands.forget import forget
from acctsched.cli.commands.jobs import jobs
from acctsched.cli.commands.limit import limit
from acctsched.cli.commands.pausing import pause, resume
from acctsched.cli.commands.probe import probe
from acctsched.cli.commands.run import run
from acctsched.cli.commands.running import running
from acctsched.cli.commands.schedules import schedules
from acctsched.cli.commands.stale import stale
from acctsched.cli.commands.status import status
from acctsched.cli.commands.up import up
from acctsched.cli.commands.why import why
from acctsched.cli.output import library_warnings, printable
from acctsched.cli.project import BUNDLED_APP, Project
from acctsched.errors import AcctschedError


class OneLineRefusals(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except AcctschedError as error:
            raise click.ClickException(printable(error)) from error
        except click.NoSuchOption as error:
            if any(error.option_name in each.opts for each in self.params):
                advice = f"Put {error.option_name} before the command, right after `acctsched`."
                raise click.UsageError(advice, ctx) from error
            raise


@click.group(
    cls=OneLineRefusals,
    commands=[
        accounts,
        dashboard,
        demo,
        doctor,
        errors,
        export,
        forget,
        health,
        jobs,
        limit,
        park,
        pause,
        plan,
        probe,
        refresh,
        restore,
        resume,
        retry,
        run,
        running,
        schedules,
        stale,
        status,
        unpark,
        up,
        why,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.option(
    "-A", "--app", default=BUNDLED_APP, metavar="APP", help="Your own Celery app, as for celery -A."
)
@click.option(
    "-I",
    "--include",
    multiple=True,
    metavar="MODULE",
    help="A module that declares fleets or jobs. Repeat it, or separate names with commas.",
)
@click.version_option(package_name="acctsched")
@click.pass_context
def main(context: click.Context, app: str, include: tuple[str, ...]) -> None:
    """Keep customer accounts fresh on Celery and Redis."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Otherwise an id that the locale cannot encode would end a listing with an error.
        sys.stdout.reconfigure(errors="backslashreplace")
    names = (name.strip() for option in include for name in option.split(","))
    context.obj = Project(app, [name for name in names if name])
    context.with_resource(library_warnings())
