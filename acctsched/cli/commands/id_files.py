"""What the commands that take a file of ids share."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar

import click

from acctsched.cli.files.options import Reading
from acctsched.cli.output import counted, dry_run_option, json_option, print_json, say, warn
from acctsched.cli.progress import progress_bar
from acctsched.cli.project import Project

if TYPE_CHECKING:
    from acctsched import Fleet

Command = Callable[..., None]
Result = TypeVar("Result")


@dataclass(frozen=True)
class Edit:
    """A change to a fleet's accounts, as the command line asks for it."""

    project: Project
    fleet: Fleet
    file: BinaryIO | None
    reading: Reading
    dry_run: bool
    as_json: bool

    def apply(self, change: Callable[..., Result], label: str) -> tuple[int, Result]:
        """Return how many ids the file holds, and what `change` made of them."""
        from acctsched.cli.files.checking import checked_ids

        assert self.file
        with (
            checked_ids(self.file, self.fleet, self.reading) as ids,
            progress_bar("Comparing" if self.dry_run else label, 2 * ids.count) as show,
        ):
            if not ids.count:
                warn(f"{ids.name} holds no ids.")
            # The ids are all sorted before any is applied: each half of the bar is one of the two.
            return ids.count, change(
                ids.replay(show), dry_run=self.dry_run, progress=lambda done: show(ids.count + done)
            )

    def report(self, sentence: str, **facts: int | str) -> None:
        name, balance = self.fleet.name, self.fleet.balance()
        if self.as_json:
            print_json({"fleet": name, "dry_run": self.dry_run, **facts, "balance": balance})
            return
        say(sentence)
        if balance.accounts:
            say(
                f"{name} has {counted(balance.accounts, 'account')} in {balance.filled:,} of "
                f"{counted(balance.slots, 'slot')}, "
                f"{balance.smallest:,} to {balance.largest:,} a slot."
            )


def takes_id_file(*, required: bool = True) -> Callable[[Command], Command]:
    """Give a command the parameters below, as an `Edit` in its first argument."""
    parameters = [
        click.argument("fleet_name", metavar="FLEET"),
        click.argument("file", type=click.File("rb"), required=required),
        click.option("--column", metavar="NAME", help="The column or field that holds the ids."),
        click.option("--key", metavar="NAME", help="The array to read, in a JSON object."),
        click.option("--sheet", metavar="NAME", help="The sheet to read, in a workbook."),
        click.option("--plain", is_flag=True, help="Take every line as one id, exactly as it is."),
        click.option(
            "--encoding",
            default=Reading.encoding,
            metavar="NAME",
            callback=_known_encoding,
            help="The file's encoding, if it is not UTF-8 and has no byte-order mark.",
        ),
        dry_run_option,
        json_option,
    ]

    def decorate(command: Command) -> Command:
        decorated: Command = click.pass_obj(functools.partial(_run, command))
        functools.update_wrapper(decorated, command)
        for parameter in reversed(parameters):
            decorated = parameter(decorated)
        return decorated

    return decorate


def _run(
    command: Command,
    project: Project,
    /,
    fleet_name: str,
    file: BinaryIO | None,
    dry_run: bool,
    as_json: bool,
    **options: Any,
) -> None:
    reading = Reading(**{field.name: options.pop(field.name) for field in fields(Reading)})
    if file is None and reading != Reading():
        raise click.UsageError("Give the FILE to read, or - for standard input.")
    if reading.plain and (reading.column or reading.key):
        raise click.UsageError("--plain reads a bare list: drop it, or --column and --key.")
    fleet = project.scheduler.get_fleet(fleet_name)
    command(Edit(project, fleet, file, reading, dry_run, as_json), **options)


def _known_encoding(context: click.Context, option: click.Parameter, name: str) -> str:
    try:
        b"id".decode(name, "replace")
    except (LookupError, UnicodeError):
        raise click.BadParameter(f"{name!r} is unknown. Try cp1252 or utf-16-le.") from None
    return name
