"""Everything that a user calls, on inputs that nothing was tuned to. No worker runs meanwhile."""

import logging
import math
import os
import statistics
from datetime import UTC, datetime, timedelta
from functools import partial
from unittest import mock

from benchmarks.operations import COMMAND_MS, PAGE_MS, start_dashboard
from benchmarks.rig import ROUNDS, rig, seconds_of
from benchmarks.untuned_inputs import INPUTS, JOBS, TENANT, loaded
from tests.support.fleets import new_scheduler
from tests.support.servers import free_port

FLEET = "shop0"
EDITED, DESCRIBED, NEW_JOBS = 10_000, 200, 1000
# In these, ID stands for a member and FILE for a list of the first members.
READING_COMMANDS = [
    *("status", "health", "errors", "stale", "running", f"why {FLEET} ID", "plan", "doctor"),
    *("schedules", "limit", "jobs list"),
]
CHANGING_COMMANDS = [
    f"accounts reschedule {FLEET} FILE --every 2h",
    f"accounts reset {FLEET} FILE --force",
    f"refresh {FLEET} --all",
    "limit tenant --key 7 --cap 5/d",
    "jobs add added report --every 1h",
]
PAGES = [
    "/",
    f"/fleet?fleet={FLEET}",
    f"/accounts?fleet={FLEET}&state=failing",
    f"/accounts?fleet={FLEET}&state=stale",
    f"/account?fleet={FLEET}&account=ID",
    f"/causes?fleet={FLEET}",
    "/jobs",
    "/job?job=job0",
    "/quotas",
    "/quota?quota=tenant",
    "/workers",
    "/events",
    "/search?q=ID",
    "/metrics",
]
TARGETS = {"acctsched": COMMAND_MS, "GET": PAGE_MS}


def repeated(action):
    """The median of a few runs, or of as many as begin within half a second."""
    times = [seconds_of(action)]
    while len(times) < ROUNDS and sum(times) < 0.5:
        times.append(seconds_of(action))
    return statistics.median(times)


def take(scheduler, key):
    with scheduler.take(TENANT.per(key)):
        pass


def python_reads(scheduler, ids):
    fleet = scheduler.get_fleet(FLEET)
    return {
        "scheduler.status()": scheduler.status,
        "scheduler.get_fleet()": partial(scheduler.get_fleet, FLEET),
        "scheduler.jobs()": scheduler.jobs,
        "scheduler.list_jobs()": scheduler.list_jobs,
        "scheduler.list_jobs(text)": partial(scheduler.list_jobs, text="nowhere"),
        "scheduler.quota()": partial(scheduler.quota, TENANT.name),
        "scheduler.quotas()": scheduler.quotas,
        "scheduler.find_account()": partial(scheduler.find_account, str(ids[0])),
        "fleet.describe()": partial(fleet.describe, ids[0]),
        f"fleet.describe_many({DESCRIBED})": partial(fleet.describe_many, ids[:DESCRIBED]),
        **{
            f"fleet.list_accounts({state})": partial(fleet.list_accounts, state)
            for state in ("failing", "parked", "stale")
        },
        "fleet.schedules()": fleet.schedules,
        "fleet.freshness()": fleet.freshness,
        "fleet.causes()": fleet.causes,
        "fleet.stale()": fleet.stale,
        "fleet.history()": fleet.history,
        "fleet.slots()": fleet.slots,
        "list(fleet)": lambda: list(fleet),
        "list(fleet.errors())": lambda: list(fleet.errors()),
    }


def schedule_in_bulk(scheduler):
    with scheduler.bulk() as bulk:
        for number in range(NEW_JOBS):
            bulk.schedule_every(f"bulk{number}", "report", "1h")


def python_changes(scheduler, ids, others, folder):
    """Each is timed once, as a second run would find nothing to do."""
    fleet, backup = scheduler.get_fleet(FLEET), folder / "backup"
    tomorrow = datetime.now(UTC) + timedelta(days=1)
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
        "fleet.reschedule(one)": partial(fleet.reschedule, ids[:1], "5m"),
        f"fleet.reschedule({EDITED:,})": partial(fleet.reschedule, ids[:EDITED], "1h"),
        f"fleet.reset({EDITED:,})": partial(fleet.reset, ids[:EDITED]),
        "fleet.refresh_all()": fleet.refresh_all,
        "scheduler.take()": partial(take, scheduler, "timed"),
        "scheduler.set_limit()": partial(scheduler.set_limit, TENANT.name, cap="2/d"),
        "scheduler.set_limit(key)": partial(scheduler.set_limit, TENANT.name, key=1, cap="3/d"),
        "scheduler.schedule()": partial(scheduler.schedule, "once", "report", at=tomorrow),
        "scheduler.schedule_cron()": partial(
            scheduler.schedule_cron, "cron", "report", "0 8 * * *"
        ),
        "scheduler.call_later()": partial(scheduler.call_later, "1h", "report"),
        f"scheduler.bulk({NEW_JOBS:,})": partial(schedule_in_bulk, scheduler),
        "scheduler.run_now()": partial(scheduler.run_now, "job0"),
        "scheduler.cancel()": partial(scheduler.cancel, "once"),
        "scheduler.restore()": partial(scheduler.restore, backup, replace=True),
    }


def commands(deployment, lines, member):
    def run_line(line):
        ran = deployment.run("-m", "acctsched", *line.replace("ID", str(member)).split())
        # A command that reads may exit with a verdict on the input, and still answer.
        assert ran.stdout if line in READING_COMMANDS else not ran.returncode, ran.stderr

    return {f"acctsched {line}": partial(run_line, line) for line in lines}


def pages(deployment, member):
    gets = start_dashboard(deployment, [path.replace("ID", str(member)) for path in PAGES])
    return {f"GET {path}": get for path, get in zip(PAGES, gets.values(), strict=True)}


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
            take(scheduler, "first")  # This stores the quota, for the inputs that do not use it.
            (deployment.folder / "FILE").write_text("\n".join(map(str, ids[:EDITED])))
            reads = pages(deployment, ids[0]) | commands(deployment, READING_COMMANDS, ids[0])
            reads |= python_reads(scheduler, ids)
            times = {name: repeated(action) for name, action in reads.items()}
            changes = python_changes(scheduler, ids, others, deployment.folder)
            changes |= commands(deployment, CHANGING_COMMANDS, ids[0])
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
    print(f"Unless it says otherwise, an input has {JOBS} jobs, and one account in 100 fails.")
    print(f"A change of {EDITED:,} members, or of FILE, is of all where a fleet has fewer.\n")
    for case in INPUTS:
        print(f"- {case.name}: {case.about}")
