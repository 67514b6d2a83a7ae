"""Named jobs: running, registering, memory, and what stays flat."""

import statistics
import time
from datetime import UTC, datetime
from functools import partial
from itertools import pairwise
from zoneinfo import ZoneInfo, available_timezones

from benchmarks import job_peers, peers
from benchmarks.rig import (
    median_of,
    quiet_worker,
    rig,
    seconds_of,
    show,
    show_flat,
    show_ratio,
    show_redis_latency,
    slowest_commands,
)
from benchmarks.usage import cpu_seconds
from benchmarks.workloads.ledger import Ledger, ids, notes
from tests.support.waiting import wait_for

COUNT = 10_000
JOBS = "benchmarks.workloads.jobs"
ZONES = sorted(available_timezones())[::5][:100]


def register(jobs, some, **when):
    for each in some:
        jobs.schedule_every(f"job-{each}", "one", every="1h", args=[each], **when)


def register_in_bulk(scheduler, some, **when):
    with scheduler.bulk() as jobs:
        register(jobs, some, **when)


def registering(server, scheduler):
    def measure(action):
        def once():
            server.client.flushall()
            before = server.client.info("memory")["used_memory"]
            seconds = seconds_of(lambda: action(ids(COUNT)))
            return COUNT / seconds, (server.client.info("memory")["used_memory"] - before) / COUNT

        return median_of(once)

    app = job_peers.peer_app(server)
    redbeat, their_bytes = measure(lambda some: job_peers.register_in_redbeat(app, some))
    show("registering in RedBeat", f"{redbeat:,.0f}/s")
    rate, our_bytes = measure(lambda some: register(scheduler, some))
    show_ratio("registering one at a time", rate, redbeat, 1, "RedBeat")
    rate, _ = measure(lambda some: register_in_bulk(scheduler, some))
    show_ratio("registering in bulk", rate, redbeat, 5, "RedBeat")
    figure = f"{our_bytes:.0f} / {their_bytes:.0f}"
    show("Redis bytes per job, ours / RedBeat's", figure, "<= half", our_bytes <= their_bytes / 2)


def staying_flat(server, scheduler):
    def milliseconds(count):
        server.client.flushall()
        for start in range(0, count, 100_000):
            register_in_bulk(scheduler, ids(count)[start : start + 100_000])
        actions = {"idle tick": scheduler.tick, "a page of jobs": scheduler.jobs}
        return {
            name: 1000 * median_of(lambda do=action: seconds_of(do), 200)
            for name, action in actions.items()
        }

    show_flat("at 1,000 / a million jobs", milliseconds(1000), milliseconds(1_000_000))


def one_off(jobs, each, at):
    jobs.schedule(f"job-{each}", "one", at=at, args=[each])


def recurring(jobs, each, at):
    jobs.schedule_every(f"job-{each}", "one", every="1h", first=at, args=[each])


def over_50_tasks(jobs, each, at):
    jobs.schedule_every(f"job-{each}", f"task-{each % 50}", every="1h", first=at, args=[each])


def cron_in_100_zones(jobs, each, at):
    local = at.astimezone(zone := ZoneInfo(ZONES[each % 100]))
    daily = f"{local.minute} {local.hour} * * *"
    jobs.schedule_cron(f"job-{each}", "one", daily, tz=zone.key, args=[each])


def burst(server, scheduler, count, kind):
    """Return the runs a second, from their due instant to the last report, and Redis's µs each."""
    # This clears up in small steps, so that it is not what shows as Redis's slowest command.
    stored = list(server.client.scan_iter(f"{scheduler.settings.key_prefix}:*:jobs:*", count=1000))
    for start in range(0, len(stored), 500):
        server.client.unlink(*stored[start : start + 500])
    grid = 60 if kind is cron_in_100_zones else scheduler.settings.tick.total_seconds()
    due = (time.time() + 1 + count / 20_000) // grid * grid + grid
    with scheduler.bulk() as jobs:
        for each in ids(count):
            kind(jobs, each, datetime.fromtimestamp(due, UTC))
    assert time.time() < due
    used = cpu_seconds(server.process)
    Ledger().time_until_all(count, lambda: due)
    while (counts := scheduler.status().jobs).running or counts.waiting:
        time.sleep(0.005)
    return count / (time.time() - due), (cpu_seconds(server.process) - used) / count * 1e6


def running(server, deployment, scheduler):
    docket = {count: peers.docket_due_rate(deployment, count) for count in (COUNT, 100_000)}
    as_added = peers.docket_rate(deployment)
    figures = " / ".join(f"{rate:,.0f}" for rate in (*docket.values(), as_added))
    show("pydocket: 10,000 due / 100,000 due / as they are added", f"{figures}/s")
    server.client.flushall()
    quiet_worker(deployment, app=JOBS, module=None)
    deployment.beat(app=JOBS)
    scheduler.get_fleet("beside").add([1])

    tick = scheduler.settings.tick.total_seconds()
    slowest_commands(server)
    for kind, least in ((one_off, 3), (recurring, 3), (over_50_tasks, 2), (cron_in_100_zones, 2)):
        label = kind.__name__.replace("_", " ")
        for count in docket:
            rounds = 3 if count == COUNT and kind is not cron_in_100_zones else 1
            rate, cpu = median_of(partial(burst, server, scheduler, count, kind), rounds)
            best = max(docket[count], as_added)
            show_ratio(f"{count:,} due jobs, {label}", rate, best, least, "pydocket")
        show(f"Redis CPU for a run, {label}", f"{cpu:.0f} µs", "<= 60 µs", cpu <= 60)
    show_redis_latency(server, "running jobs")
    steps = [int(at // tick) for at in notes("beside")]
    missed = sum(later - earlier - 1 for earlier, later in pairwise(steps) if later > earlier)
    show(
        f"steps of {tick:.0f} s that a fleet beside them missed",
        f"{missed} of {len(steps)}",
        "0",
        not missed,
    )

    for count in range(100):
        delay = 0.05 + count % 7 / 20
        scheduler.call_later(delay, "lateness", time.time() + delay)
        wait_for(lambda count=count: len(notes("lateness")) > count, "the call")
    late = [1000 * each for each in notes("lateness")]
    figure = f"{min(late):.0f} / {statistics.median(late):.0f} / {max(late):.0f} ms"
    show(
        "call_later after its deadline, least / median / most", figure, "< 100 ms", max(late) < 100
    )


def run():
    with rig("60s") as (server, _):
        scheduler = peers.workload("jobs").scheduler
        registering(server, scheduler)
        staying_flat(server, scheduler)
    with rig("5s") as (server, deployment):
        running(server, deployment, peers.workload("jobs").scheduler)
