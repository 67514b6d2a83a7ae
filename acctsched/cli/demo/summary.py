"""The demo's closing report."""

import statistics

from acctsched.cli.demo.tally import Tally
from acctsched.cli.output import counted, print_facts, say


def print_summary(tally: Tally, flagged: dict[int | str, str | None]) -> None:
    due = len(tally.due())
    called = due - len(tally.missed())
    load = [tally.refreshes_in_step[step] for step in tally.steps]
    facts = {
        "Coverage": f"{called:,} of the {due:,} accounts whose turn came ({called / due:.1%})",
        "Evenness": f"{min(load):,} to {max(load):,} refreshes a step, "
        f"median {statistics.median_low(load):,}",
    }
    if tally.gaps:
        facts["Period"] = (
            f"{min(tally.gaps):.1f}s to {max(tally.gaps):.1f}s between an account's refreshes, "
            f"median {statistics.median(tally.gaps):.1f}s"
        )
    facts["Flagged"] = (
        f"{len(tally.raised & flagged.keys())} of the {counted(len(tally.raised), 'account')} "
        f"that raised, and {counted(len(flagged.keys() - tally.raised), 'other')}"
    )
    say()
    say(
        f"From the handler's own record of {counted(tally.calls, 'call')} "
        f"in {counted(len(tally.steps), 'step')}:"
    )
    print_facts(facts)
    for account_id in sorted(flagged):
        say(f"{account_id:>14}  {flagged[account_id]}")
