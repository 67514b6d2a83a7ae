"""Output for people and programs. Users' text must pass through here, to be escaped."""

import contextlib
import dataclasses
import json
import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any

import click

# A table makes room for any cell of up to this many characters.
_ALWAYS_ALIGNED = 48

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Report, and change nothing.")


def printable(value: object) -> str:
    """The value on one line, with control characters escaped so that a terminal ignores them."""
    text = str(value)
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def say(line: str = "") -> None:
    click.echo(printable(line))


def say_each(lines: Iterable[str]) -> None:
    for line in lines:
        say(line)


def warn(line: str) -> None:
    click.echo(f"{click.style('Warning:', fg='yellow')} {printable(line)}", err=True)


def print_table(
    rows: Sequence[Sequence[str]], align: Callable[[str, int], str] = str.rjust
) -> None:
    """Aligned columns that never wrap or cut a value: names on the left, figures on the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [_width_of(column) for column in zip(*cells, strict=True)]
    heading, *lines = (
        "  ".join([name.ljust(widths[0]), *map(align, figures, widths[1:])]).rstrip()
        for name, *figures in cells
    )
    # Click flushes after each call, which would be slow for a table of thousands of rows.
    click.echo("\n".join([click.style(heading, bold=True), *lines]))


def _width_of(column: Sequence[str]) -> int:
    """Return a column's width. A cell far longer than the rest overflows rather than widen it."""
    lengths = sorted(len(cell) for cell in column if cell) or [0]
    most = max(_ALWAYS_ALIGNED, 2 * lengths[(len(lengths) - 1) // 2])
    return max(length for length in lengths if length <= most)


def print_text_table(rows: Sequence[Sequence[str]]) -> None:
    print_table(rows, str.ljust)


def print_facts(facts: dict[str, str]) -> None:
    width = max(len(printable(label)) for label in facts)
    for label, fact in facts.items():
        click.echo(f"{click.style(printable(label).ljust(width), bold=True)}  {printable(fact)}")


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2, default=_as_json))


def print_json_line(value: object) -> None:
    click.echo(json.dumps(value, default=_as_json))


def print_json_array(items: Iterable[object]) -> None:
    """Stream an array, one item a line."""
    encode = json.JSONEncoder(default=_as_json).encode
    separator = "\n"
    sys.stdout.write("[")
    for item in items:
        sys.stdout.write(separator + encode(item))
        separator = ",\n"
    click.echo("\n]")


def shown_fields(value: Any) -> dict[str, Any]:
    """A dataclass's fields, without those that its repr hides, as they may hold a secret."""
    return {each.name: getattr(value, each.name) for each in dataclasses.fields(value) if each.repr}


def _as_json(value: object) -> object:
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if dataclasses.is_dataclass(value):
        return shown_fields(value)
    raise TypeError(f"{type(value).__name__} has no JSON form")


class _WarnOnce(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._shown: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._shown:
            self._shown.add(message)
            warn(message)


@contextlib.contextmanager
def library_warnings() -> Iterator[None]:
    """Print each warning that acctsched logs once, however the user's code sets up logging."""
    logger, handler = logging.getLogger("acctsched"), _WarnOnce()
    propagated, logger.propagate = logger.propagate, False
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.propagate = propagated


@contextlib.contextmanager
def progress_bar(label: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yield a function that takes how much of `total` is done so far."""
    if not sys.stderr.isatty():
        yield lambda done: None
        return

    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(label, total=total)
        yield lambda done: progress.update(task, completed=done)
