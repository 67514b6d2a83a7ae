"""python -m chaos: see docs/faults.md."""

import argparse
import compileall
import multiprocessing
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from chaos.judging import conditions, figures
from chaos.judging.guarantees import CHECKS
from chaos.judging.history import History
from chaos.rig.faults import KINDS
from chaos.rig.run import run
from chaos.rig.site import CONTENDERS
from chaos.sabotage import SABOTAGE, named
from tests.support import ledger
from tests.support.deployment import CHECKOUT


def main():
    parser = argparse.ArgumentParser(prog="python -m chaos")
    parser.add_argument(
        "--faults", type=int, default=len(KINDS) + 1, help="by default, one of each kind"
    )
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=["acctsched"])
    parser.add_argument(
        "--break",
        dest="broken",
        type=named,
        nargs="+",
        choices=SABOTAGE,
        help="break each of these guarantees or limits, and succeed only if its check fails",
    )
    parser.add_argument("--keep", type=Path, help="a new folder for the ledgers and logs")
    options = parser.parse_args()

    if options.broken:
        runs = {f"broken-{each}": ("acctsched", each) for each in options.broken}
    else:
        runs = {name: (name, None) for name in options.contenders}
    with tempfile.TemporaryDirectory() as scratch:
        histories = run_all(runs, options.keep or Path(scratch), options.faults, options.seed)
    if options.broken:
        return all([is_caught(each, histories[f"broken-{each}"]) for each in options.broken])  # noqa: C419
    return report(histories)


def run_all(runs, root, faults, seed):
    # An installed package has its bytecode. Without it, each start of a worker would compile.
    for package in ("acctsched", "chaos", "tests/support"):
        compileall.compile_dir(CHECKOUT / package, quiet=1)
    spawn, started = multiprocessing.get_context("spawn"), {}
    with ProcessPoolExecutor(os.cpu_count(), spawn, max_tasks_per_child=1) as pool:
        for name, (contender, broken) in runs.items():
            (root / name).mkdir(parents=True)
            started[name] = pool.submit(
                run, (root / name).resolve(), contender, faults, seed, broken
            )
    return {name: History(ledger.read(each.result())) for name, each in started.items()}


def is_caught(guarantee, history):
    violations = list(CHECKS[guarantee](history))
    print(f"{guarantee}: {SABOTAGE[guarantee][0]}: {len(violations):,} violations")
    print(*(f"    {line}" for line in violations[:1]))
    return bool(violations)


def report(histories):
    for name, history in histories.items():
        show(f"{name}, on the 600 accounts that are compared", figures.side_by_side(history))
    if (ours := histories.get("acctsched")) is None:
        return True
    show("acctsched, in all", figures.in_all(ours))
    show("acctsched, seconds to recover", figures.recovery_by_kind(ours))
    found = {number: list(check(ours)) for number, check in CHECKS.items()}
    show("Violations", {f"check {number}": len(each) for number, each in found.items()})
    for number, violations in found.items():
        for line in violations[:10]:
            print(f"{number}: {line}")
    unmet = list(conditions.unmet(ours))
    for line in unmet:
        print(f"The run proves too little: {line}.")
    return not (unmet or any(found.values()))


def show(title, rows):
    print(f"\n## {title}", *(f"{label:<40}{value}" for label, value in rows.items()), sep="\n")


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
