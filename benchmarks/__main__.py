import argparse
import compileall
import importlib
import os
import platform

from tests.support.deployment import CHECKOUT

USUAL = [
    "realistic",
    "refreshes",
    "membership",
    "schedules",
    "jobs",
    "providers",
    "quotas",
    "files",
    "operations",
    "events",
    "web",
    "untuned",
]
# These run only when named.
SUITES = [*USUAL, "limits", "lists", "scale"]

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of: {', '.join(SUITES)}")
chosen = parser.parse_args().suites or USUAL
if unknown := set(chosen) - set(SUITES):
    parser.error(f"no such suite: {', '.join(unknown)}")

# An installed package has its bytecode. Without it, each timed command would compile.
compileall.compile_dir(CHECKOUT / "acctsched", quiet=1)
print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
for suite in chosen:
    print(f"\n## {suite}", flush=True)
    importlib.import_module(f"benchmarks.{suite}").run()
