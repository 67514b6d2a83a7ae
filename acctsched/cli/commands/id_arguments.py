"""Commands that take ids as arguments."""

from itertools import takewhile

import click


class TakesIds(click.Command):
    """Lets ids such as -8 or -Nh3x through, but not a mistyped option."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        words = list(takewhile(lambda word: word != "--", args))
        # Click would find -h inside such an id, so only the whole word counts.
        ctx.help_option_names = ["--help"]
        args = ["--help"] if "-h" in words else args
        known = [name for parameter in self.get_params(ctx) for name in parameter.opts]
        for word in words:
            name = word.partition("=")[0]
            if (word.startswith("--") or word in ("-A", "-I")) and name not in known:
                raise click.NoSuchOption(name, possibilities=known, ctx=ctx)
        ctx.ignore_unknown_options = True
        return super().parse_args(ctx, args)
