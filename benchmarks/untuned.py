"""Everything that a user calls, on inputs that nothing was tuned to. No worker runs meanwhile."""

import logging
import math
import os
import statistics
from functools import partial
from unittest import mock

from benchmarks.operations import COMMAND_MS, PAGE_MS, run_command, start_dashboard
from benchmarks.rig import ROUNDS, rig, seconds_of
from benchmarks.untuned_inputs import INPUTS, JOBS, loaded
from tests.support.fleets import new_scheduler
from tests.support.servers import free_port

FLEET = "shop0"
EDITED = 10_000
COMMANDS = ["status", "health", "errors", "stale", "running", "why", "plan", "doctor", "jobs list"]
TARGETS = {"acctsched": COMMAND_MS, "GET": PAGE_MS}


def repeated(action):
    """The median of a few runs, or of as many as begin within a second."""
    times = [seconds_of(action)]
    while len(times) < ROUNDS and sum(times) < 1:
        times.append(seconds_of(action))
    return statistics.median(times)


def python_reads(scheduler, member):
    fleet = scheduler.get_fleet(FLEET)
    return {
        "scheduler.status()": scheduler.status,
        "scheduler.get_fleet()": partial(scheduler.get_fleet, FLEET),
        "scheduler.jobs()": scheduler.jobs,
        "fleet.describe()": partial(fleet.describe, member),
        "fleet.freshness()": fleet.freshness,
        "fleet.causes()": fleet.causes,
        "fleet.stale()": fleet.stale,
        "fleet.history()": fleet.history,
        "fleet.slots()": fleet.slots,
        "list(fleet)": lambda: list(fleet),
        "list(fleet.errors())": lambda: list(fleet.errors()),
    }


def python_changes(scheduler, ids, others, folder):
    """Each is timed once, as a second run would find nothing to do."""
    fleet, backup = scheduler.get_fleet(FLEET), folder / "backup"
    return {
        "scheduler.tick()": scheduler.tick,
        "scheduler.export()": partial(scheduler.export, backup),
        "fleet.refresh_now()": partial(fleet.refresh_now, ids[0]),
        "fleet.add(one)": partial(fleet.add, others[:1]),
        f"fleet.add({EDITED:,})": partial(fleet.add, others),
        f"fleet.remove({EDITED:,})": partial(fleet.remove, others),
        "fleet.sync(same)": partial(fleet.sync, ids),
        "fleet.retry()": fleet.retry,
        "fleet.unpark_all()": fleet.unpark_all,
        "scheduler.restore()": partial(scheduler.restore, backup, replace=True),
    }


def commands(deployment, member):
    operands = {"why": f" {FLEET} {member}"}
    return {
        f"acctsched {name}": partial(run_command, deployment, name + operands.get(name, ""))
        for name in COMMANDS
    }


def url_for(case, server, deployment):
    if not case.round_trip_ms:
        return server.url
    port = free_port()
    ports_and_delay = server.port, port, case.round_trip_ms
    relay = deployment.start("tests.support.relay", *map(str, ports_and_delay))
    deployment.wait_for_output(relay, "relaying")
    return f"redis://127.0.0.1:{port}/0"


def measure(case):
    """Seconds, by operation."""
    made = case.make_ids(case.accounts + EDITED)
    ids, others = made[: case.accounts], made[case.accounts :]
    with rig("60s") as (server, deployment), loaded(case, ids, server.url) as prefix:
        url = url_for(case, server, deployment)
        settings = {"CELERY_BROKER_URL": url, "ACCTSCHED_KEY_PREFIX": prefix}
        deployment.env |= settings
        with mock.patch.dict(os.environ, settings):
            scheduler = new_scheduler()
            reads = commands(deployment, ids[0]) | start_dashboard(deployment, ["/", "/metrics"])
            reads |= python_reads(scheduler, ids[0])
            times = {name: repeated(action) for name, action in reads.items()}
            changes = python_changes(scheduler, ids, others, deployment.folder)
            return times | {name: seconds_of(action) for name, action in changes.items()}


def cell(operation, seconds):
    took = 1000 * seconds
    figure = f"{took:.1f}" if took < 10 else f"{took:,.0f}"
    return f"**{figure}**" if took >= TARGETS.get(operation.split()[0], math.inf) else figure


def print_table(rows):
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    rule = ["-" * first, *(":".rjust(width, "-") for width in widths)]
    for name, *cells in (rows[0], rule, *rows[1:]):
        print(f"| {' | '.join([name.ljust(first), *map(str.rjust, cells, widths)])} |")


def run():
    logging.getLogger("acctsched").setLevel(logging.CRITICAL)
    columns = [measure(case) for case in INPUTS]
    rows = [[f"`{name}`", *(cell(name, each[name]) for each in columns)] for name in columns[0]]
    print_table([["milliseconds", *(case.name for case in INPUTS)], *rows])
    print(f"\nBold misses its target: {COMMAND_MS:,} ms for a command, {PAGE_MS} ms for a GET.")
    print(f"Each input has {JOBS} jobs. Unless it says otherwise, one account in 100 fails.\n")
    for case in INPUTS:
        print(f"- {case.name}: {case.about}")
