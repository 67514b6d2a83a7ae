"""The slots turning: redrawn on a terminal, a line a step elsewhere."""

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

from acctsched.cli.demo.outage import Outage
from acctsched.cli.demo.tally import Tally
from acctsched.cli.output import say


@contextlib.contextmanager
def showing(tally: Tally, outage: Outage | None) -> Iterator[Callable[[], None]]:
    """Yield a function that brings the display up to date."""
    if sys.stdout.isatty():
        with Live(_panel(tally, outage), auto_refresh=False, transient=True) as live:
            yield lambda: live.update(_panel(tally, outage), refresh=True)
        return
    unprinted = list(tally.steps)

    def print_finished_steps() -> None:
        while unprinted and unprinted[0] + 1 <= time.time():
            step = unprinted.pop(0)
            refreshed = tally.refreshes_in_step[step]
            line = f"step {step}  slot {step % tally.slots:>2}  {refreshed:>4} refreshed"
            if outage and outage.steps.start <= step <= (outage.caught_up or step):
                line += f"  {_turned_away(tally, step):>3} turned away  {outage.phase(step)[0]}"
            say(line)

    yield print_finished_steps


def _turned_away(tally: Tally, step: int) -> int:
    return sum(int(call.at) == step for call in tally.turned_away)


def _panel(tally: Tally, outage: Outage | None) -> Panel:
    step = int(time.time())
    table = Table(box=None, header_style="dim", pad_edge=False)
    for heading in ("slot", "last sweep", "accounts", "refreshes", "next turn", "failing"):
        table.add_column(heading, justify="left" if heading == "last sweep" else "right")
    for slot in range(tally.slots):
        table.add_row(*_row(tally, slot, step), style="bold" if step % tally.slots == slot else "")
    left = max(tally.steps.stop - step, 0)
    footer = Text(f"\n{tally.calls:,} calls so far. {left}s to go; Ctrl-C ends early.", "dim")
    title = f"inventory: step {step} % {tally.slots} = slot {step % tally.slots}"
    lines = [footer]
    if outage:
        refreshed, refused = tally.refreshes_in_step[step - 1], _turned_away(tally, step - 1)
        last = f"Last second: {refreshed} refreshed, {refused} turned away."
        lines += [Text(last, "dim"), Text(*outage.phase(step))]
    return Panel(Group(table, *lines), title=title, border_style="cyan", expand=False)


def _row(tally: Tally, slot: int, step: int) -> list[Text | ProgressBar]:
    members = tally.members[slot]
    age = (step - slot) % tally.slots
    colour = "green" if age else "cyan"
    swept = tally.called_since(slot, step - age)
    return [
        Text(f"{'' if age else '>'} {slot:>2}", "" if age else "cyan"),
        ProgressBar(len(members), swept, width=20, complete_style=colour, finished_style=colour),
        Text(f"{len(members):,}"),
        Text(f"{tally.refreshes_in_slot[slot]:,}"),
        Text(f"in {tally.slots - age}s" if age else "now"),
        Text(", ".join(f"#{each}" for each in sorted(members & tally.raised)), "red"),
    ]
