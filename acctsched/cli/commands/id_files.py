"""What the commands that edit a fleet's accounts share: their ids, options and report."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from itertools import islice, repeat
from typing import TYPE_CHECKING, Any, TypeVar

import click

from acctsched.cli.commands.id_arguments import file_named, parsed_ids
from acctsched.cli.commands.schedule_options import ScheduleOptions
from acctsched.cli.files.options import Reading, Source
from acctsched.cli.output import dry_run_option, json_option, print_json, progress_bar, say, warn
from acctsched.cli.project import Project, fleet_argument
from acctsched.core.durations import duration_ms
from acctsched.diagnosis.wording import counted

if TYPE_CHECKING:
    from acctsched import Fleet
    from acctsched.cli.files.reader import CheckedIds
    from acctsched.fleets.status.models import Balance, FleetStatus

Command = Callable[..., None]
Option = Callable[[Command], Command]
Result = TypeVar("Result")

FIRST_IDS = 5
MOST_LISTED = 100

force_option = click.option(
    "--force", is_flag=True, help="Go ahead even if it affects much of the fleet."
)


@dataclass(frozen=True)
class Edit:
    """A change to a fleet's accounts, as the command line asks for it."""

    project: Project
    fleet: Fleet
    #: The ids to apply, or None for a sync from the fleet's source or a reset of all.
    ids: CheckedIds | None
    dry_run: bool
    as_json: bool
    given: ScheduleOptions

    @property
    def sets_schedules(self) -> bool:
        return self.given.is_given or bool(self.ids and self.ids.source.reading.schedule_column)

    def listed(self, report: Callable[[int], None] = lambda done: None) -> Iterator[Any]:
        """The ids, each in a pair with its schedule if the command names any."""
        assert self.ids
        if self.given.is_given:
            return zip(self.ids.replay(report), repeat(self.given.schedule))
        return self.ids.pairs(report) if self.sets_schedules else self.ids.replay(report)

    def apply(self, change: Callable[..., Result], label: str) -> tuple[int, Result]:
        """Run `change` with a progress bar. Return the number of ids read, and its result."""
        ids = self.ids
        assert ids
        with progress_bar("Comparing" if self.dry_run else label, 2 * ids.count) as show:
            # The bar's first half shows the ids being sorted, and its second them being applied.
            return ids.count, change(
                self.listed(show),
                dry_run=self.dry_run,
                progress=lambda done: show(ids.count + done),
            )

    def report(
        self,
        sentence: str,
        *,
        leaving: list[int | str] | None = None,
        listed_as: str = "would_remove",
        **counts: int | str,
    ) -> None:
        """Print the edit's result. In a dry run, `leaving` is the ids that would lose history."""
        name, balance = self.fleet.name, self.fleet.balance()
        if self.as_json:
            facts = {"fleet": name, "dry_run": self.dry_run, "input": _input_facts(self.ids)}
            listing = {} if leaving is None else {listed_as: leaving}
            print_json({**facts, **counts, **listing, "balance": balance})
            return
        say(sentence)
        if leaving:
            _print_leaving(leaving)
        if (status := self.fleet.status()).accounts:
            say(f"{name} has {_placement(status, balance)}.")


def _placement(fleet: FleetStatus, balance: Balance) -> str:
    accounts = counted(balance.accounts, "account")
    others = counted(fleet.schedules, "other schedule")
    if not balance.accounts:
        return f"{counted(fleet.scheduled, 'account')} on {others}, and none on the fleet's"
    rest = f", and {fleet.scheduled:,} on {others}" if fleet.scheduled else ""
    if fleet.cron and balance.slots == 1:
        return f"{accounts} due together at each turn of its cron{rest}"
    slots = f"{balance.filled:,} of {counted(balance.slots, 'slot')}"
    up_to = f" to {balance.largest:,}" if balance.largest > balance.smallest else ""
    return f"{accounts} in {slots}, {balance.smallest:,}{up_to} a slot{rest}"


def takes_id_file(
    *, or_ids: bool = True, or_all: bool = False, schedules: Sequence[Option] = ()
) -> Option:
    """Add the options for reading ids, and pass the command an `Edit` as its first argument.

    With `or_ids` the command needs a file or ids. Otherwise it takes an optional file.
    With `or_all`, --all may replace the file or ids. `schedules` are options that name a schedule.
    """
    arguments = [click.argument("file", type=click.File("rb"), required=False)]
    if or_ids:
        arguments = [
            click.argument("words", metavar="FILE | ID...", nargs=-1, required=not or_all),
            click.option("--ids", "are_ids", is_flag=True, help="The arguments are text ids."),
        ]
    if or_all:
        arguments.append(click.option("--all", "everyone", is_flag=True, help="Every account."))
    parameters = [
        fleet_argument,
        *arguments,
        *schedules,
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
    dry_run: bool,
    as_json: bool,
    file: Any = None,
    words: tuple[str, ...] = (),
    are_ids: bool = False,
    everyone: bool | None = None,
    **options: Any,
) -> None:
    reading, given = _taken(Reading, options), _taken(ScheduleOptions, options)
    given.check_combination(reading.schedule_column)
    if everyone is not None and everyone == bool(words):
        raise click.UsageError("Give a FILE, ids or --all, and only one of them.")
    if words and not are_ids:
        file = file_named(words)
    if file is None and (reading != Reading() or (given.is_given and not words)):
        raise click.UsageError("Give the FILE to read, or - for standard input.")
    if reading.plain and (reading.column or reading.key or reading.schedule_column):
        raise click.UsageError("--plain reads a bare list: drop it, or --key and the columns.")
    fleet = project.scheduler.get_fleet(fleet_name)
    if words and file is None and fleet.id_type is str and not are_ids:
        raise click.UsageError(f"There is no file {words[0]!r}. To give text ids, add --ids.")
    given.check_steps(tick := duration_ms(project.scheduler.settings.tick))
    with _read(file, words, fleet, reading, tick) as ids:
        if ids:
            _announce(ids, as_json)
        command(Edit(project, fleet, ids, dry_run, as_json, given), **options)


def _taken(kind: type[Result], options: dict[str, Any]) -> Result:
    """Make a dataclass of those of its fields that are in `options`, and remove them there."""
    names = [field.name for field in fields(kind)]  # type: ignore[arg-type]  # it is a dataclass
    return kind(**{name: options.pop(name) for name in names if name in options})


@contextlib.contextmanager
def _read(
    file: Any, words: tuple[str, ...], fleet: Fleet, reading: Reading, tick: int
) -> Iterator[CheckedIds | None]:
    from acctsched.cli.files.reader import CheckedIds, checked_ids

    if file is not None:
        with checked_ids(file, fleet, reading, tick) as ids:
            yield ids
    elif words:
        with CheckedIds(Source("<arguments>", fleet.name, fleet.id_type, reading)) as ids:
            ids.extend(parsed_ids(fleet, words))
            yield ids
    else:
        yield None


def _announce(ids: CheckedIds, as_json: bool) -> None:
    """Say which ids were read. This precedes the edit, so that it also explains a refusal."""
    source = ids.source
    if source.incomplete:
        warn(f"{source.name} holds only a part of a list, as its {source.incomplete!r} says.")
    if not ids.count:
        warn(f"{source.name} holds no ids.")
    elif not as_json:
        places = {"sheet": source.sheet, "array": source.key, "column": source.column}
        where = [f"{kind} {name!r}" for kind, name in places.items() if name]
        if source.schedule_column:
            where.append(f"with schedules in {source.schedule_column!r}")
        if source.header_line and source.header_line > 1:
            where.append(f"below line {source.header_line}")
        first = ", ".join(map(repr, _first(ids))) + (", ..." if ids.count > FIRST_IDS else "")
        place = ", ".join(where) or "as a list"
        say(f"Read {counted(ids.count, 'id')} from {source.name}, {place}: {first}")


def _input_facts(ids: CheckedIds | None) -> dict[str, object] | None:
    if ids is None:
        return None
    facts = ("name", "sheet", "key", "column", "schedule_column", "header_line", "incomplete")
    return {**{fact: getattr(ids.source, fact) or None for fact in facts}, "first_ids": _first(ids)}


def _first(ids: CheckedIds) -> list[int | str]:
    return list(islice(ids.replay(), FIRST_IDS))


def _print_leaving(ids: list[int | str]) -> None:
    for each in ids[:MOST_LISTED]:
        say(f"  {each}")
    if len(ids) > MOST_LISTED:
        say(f"  and {len(ids) - MOST_LISTED:,} more; --json lists them all.")


def _known_encoding(context: click.Context, option: click.Parameter, name: str) -> str:
    try:
        b"id".decode(name, "replace")
    except (LookupError, UnicodeError):
        raise click.BadParameter(f"{name!r} is unknown. Try cp1252 or utf-16-le.") from None
    return name
