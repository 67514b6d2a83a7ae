"""What the commands that take a file of ids share."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar

import click

from acctsched.cli.output import counted, json_option, print_json, say, warn
from acctsched.cli.progress import progress_bar

if TYPE_CHECKING:
    from acctsched import Fleet

Command = Callable[..., None]
Result = TypeVar("Result")


def takes_id_file(*, required: bool = True) -> Callable[[Command], Command]:
    parameters = [
        click.argument("fleet_name", metavar="FLEET"),
        click.argument("file", type=click.File("rb"), required=required),
        click.option("--column", metavar="NAME", help="The column or field that holds the ids."),
        click.option("--key", metavar="NAME", help="The array to read, in a JSON object."),
        click.option("--sheet", metavar="NAME", help="The sheet to read, in a workbook."),
        click.option("--plain", is_flag=True, help="Take every line as one id, exactly as it is."),
        click.option(
            "--encoding",
            default="utf-8",
            metavar="NAME",
            callback=_known_encoding,
            help="The file's encoding, if it is not UTF-8 and has no byte-order mark.",
        ),
        click.option("--dry-run", is_flag=True, help="Count the changes without making them."),
        json_option,
    ]

    def decorate(command: Command) -> Command:
        for parameter in reversed(parameters):
            command = parameter(command)
        return command

    return decorate


def apply_file(
    change: Callable[..., Result],
    label: str,
    fleet: Fleet,
    file: BinaryIO,
    dry_run: bool,
    reading: dict[str, Any],
) -> tuple[int, Result]:
    """Return how many ids the file holds, and what `change` made of them."""
    from acctsched.cli.files.spool import checked_ids

    if reading["plain"] and (reading["column"] or reading["key"]):
        raise click.UsageError("--plain reads a bare list: drop it, or --column and --key.")
    with (
        checked_ids(file, fleet, **reading) as spool,
        progress_bar("Comparing" if dry_run else label, 2 * spool.count) as report,
    ):
        if not spool.count:
            warn(f"{spool.name} holds no ids.")
        # The ids are all sorted before any is applied: each half of the bar is one of the two.
        return spool.count, change(
            spool.replay(report), dry_run=dry_run, progress=lambda done: report(spool.count + done)
        )


def print_outcome(fleet: Fleet, dry_run: bool, **facts: int | str) -> None:
    print_json({"fleet": fleet.name, "dry_run": dry_run, **facts, "balance": fleet.balance()})


def print_balance(fleet: Fleet) -> None:
    balance = fleet.balance()
    say(
        f"It has {counted(balance.accounts, 'account')} in {balance.filled:,} of "
        f"{counted(balance.slots, 'slot')}, {balance.smallest:,} to {balance.largest:,} a slot."
    )


def _known_encoding(context: click.Context, option: click.Parameter, name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise click.BadParameter(f"{name!r} is unknown. Try cp1252 or utf-16-le.") from None
    return name
