"""Commands that take ids as arguments."""

from __future__ import annotations

import os
from collections.abc import Iterable
from itertools import takewhile
from typing import IO, TYPE_CHECKING, Any

import click

from acctsched.cli.files.cells import id_parser
from acctsched.errors import AcctschedError

if TYPE_CHECKING:
    from acctsched import Fleet


class TakesIds(click.Command):
    """A command that accepts ids such as -8 or -Nh3x, but still refuses a mistyped option."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        words = list(takewhile(lambda word: word != "--", args))
        # Click would read -Nh3x as including -h, so only a separate -h asks for help.
        ctx.help_option_names = ["--help"]
        args = ["--help"] if "-h" in words else args
        known = [
            name
            for parameter in self.get_params(ctx)
            for name in parameter.opts + parameter.secondary_opts
        ]
        for word in words:
            name = word.partition("=")[0]
            if (word.startswith("--") or word in ("-A", "-I")) and name not in known:
                raise click.NoSuchOption(name, possibilities=known, ctx=ctx)
        ctx.ignore_unknown_options = True
        return super().parse_args(ctx, args)


def parsed_ids(fleet: Fleet, words: Iterable[str]) -> list[int | str]:
    parse = id_parser(fleet.id_type)
    try:
        return list(map(parse, words))
    except AcctschedError as error:
        raise click.BadParameter(str(error), param_hint="ID") from None


def file_named(words: tuple[str, ...]) -> IO[Any] | None:
    """Open the file that `words` names, or return None if they are integer ids."""
    first, context = words[0], click.get_current_context()
    texts = [word for word in words if not word.removeprefix("-").isdecimal()]
    if not texts and not (len(words) == 1 and os.path.isfile(first)):
        return None
    if len(words) > 1:
        raise click.UsageError(
            f"{texts[0]!r} is not an integer. Give one FILE, or integers, or text ids with --ids."
        )
    if first != "-" and not os.path.exists(first):
        raise click.UsageError(f"There is no file {first!r}. To give text ids, add --ids.")
    return click.File("rb").convert(first, None, context)
