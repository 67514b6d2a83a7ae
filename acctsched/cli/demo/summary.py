"""The demo's closing report."""

import statistics

from acctsched.cli.demo.tally import Tally
from acctsched.cli.output import print_facts, say
from acctsched.diagnosis.wording import counted


def print_summary(tally: Tally, flagged: dict[int | str, str | None], rate: int) -> None:
    due = len(tally.due())
    called = due - len(tally.missed())
    load = [tally.refreshes_in_step[step] for step in tally.steps if step < tally.calm_until]
    when = ", before the outage" if tally.turned_away else ""
    facts = {
        "Coverage": f"{called:,} of the {due:,} accounts whose turn came ({called / due:.1%})",
        "Evenness": f"{min(load):,} to {max(load):,} refreshes a step, "
        f"median {statistics.median_low(load):,}{when}",
    }
    if tally.gaps:
        facts["Period"] = (
            f"{min(tally.gaps):.1f}s to {max(tally.gaps):.1f}s between an account's refreshes, "
            f"median {statistics.median(tally.gaps):.1f}s{when}"
        )
    facts["Quota"] = (
        f"at most {tally.most_in_any_second():,} calls in any second, of {rate:,} allowed"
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
    for account_id in sorted(flagged.keys() - tally.awaiting_retry):
        say(f"{account_id:>14}  {flagged[account_id]}")
