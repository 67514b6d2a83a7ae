"""The demo's progress: a live table on a terminal, and one line a step elsewhere."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from rich.console import Group
from rich.live import Live
from rich.panel import Panel
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from acctsched.cli.demo.calls import CallStats
from acctsched.cli.demo.outage import Outage
from acctsched.cli.output import say


@contextlib.contextmanager
def showing(stats: CallStats, outage: Outage | None) -> Iterator[Callable[[], None]]:
    """Yield a function that brings the display up to date."""
    if sys.stdout.isatty():
        with Live(_panel(stats, outage), auto_refresh=False, transient=True) as live:
            yield lambda: live.update(_panel(stats, outage), refresh=True)
        return
    unprinted = list(stats.steps)

    def print_finished_steps() -> None:
        while unprinted and unprinted[0] + 1 <= time.time():
            step = unprinted.pop(0)
            refreshed = stats.refreshes_in_step[step]
            line = f"step {step}  slot {step % stats.slots:>2}  {refreshed:>4} refreshed"
            if outage and outage.steps.start <= step <= (outage.caught_up or step):
                line += f"  {_turned_away(stats, step):>3} turned away  {outage.phase(step)[0]}"
            say(line)

    yield print_finished_steps


def _turned_away(stats: CallStats, step: int) -> int:
    return sum(int(call.at) == step for call in stats.turned_away)


def _panel(stats: CallStats, outage: Outage | None) -> Panel:
    step = int(time.time())
    table = Table(box=None, header_style="dim", pad_edge=False)
    for heading in ("slot", "last sweep", "accounts", "refreshes", "next turn", "failing"):
        table.add_column(heading, justify="left" if heading == "last sweep" else "right")
    for slot in range(stats.slots):
        table.add_row(*_row(stats, slot, step), style="bold" if step % stats.slots == slot else "")
    left = max(stats.steps.stop - step, 0)
    footer = Text(f"\n{stats.calls:,} calls so far. {left}s to go; Ctrl-C ends early.", "dim")
    title = f"inventory: step {step} % {stats.slots} = slot {step % stats.slots}"
    lines = [footer]
    if outage:
        refreshed, refused = stats.refreshes_in_step[step - 1], _turned_away(stats, step - 1)
        last = f"Last second: {refreshed} refreshed, {refused} turned away."
        lines += [Text(last, "dim"), Text(*outage.phase(step))]
    return Panel(Group(table, *lines), title=title, border_style="cyan", expand=False)


def _row(stats: CallStats, slot: int, step: int) -> list[Text | ProgressBar]:
    members = stats.members[slot]
    age = (step - slot) % stats.slots
    colour = "green" if age else "cyan"
    swept = stats.called_since(slot, step - age)
    return [
        Text(f"{'' if age else '>'} {slot:>2}", "" if age else "cyan"),
        ProgressBar(len(members), swept, width=20, complete_style=colour, finished_style=colour),
        Text(f"{len(members):,}"),
        Text(f"{stats.refreshes_in_slot[slot]:,}"),
        Text(f"in {stats.slots - age}s" if age else "now"),
        Text(", ".join(f"#{each}" for each in sorted(members & stats.raised)), "red"),
    ]
