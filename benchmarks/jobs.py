"""Named jobs: dispatch, running, registering, memory, and what stays flat."""

import statistics
import time
from itertools import pairwise
from unittest import mock

from acctsched.storage import scripts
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
from benchmarks.workloads.ledger import Ledger, ids, notes
from tests.support.waiting import wait_for

COUNT = 10_000
JOBS = "benchmarks.workloads.jobs"


def register(jobs, some, **when):
    for each in some:
        jobs.schedule_every(f"job-{each}", "one", every="1h", args=[each], **when)


def register_in_bulk(scheduler, some, **when):
    with scheduler.bulk() as jobs:
        register(jobs, some, **when)


def dispatching(server, scheduler):
    def ours(_, some):
        register_in_bulk(scheduler, some, first_step=0)
        server.client.delete("celery")
        return scheduler.tick

    def rate(prepare):
        server.client.flushall()
        seconds = seconds_of(prepare(server, ids(COUNT)))
        assert (sent := server.client.llen("celery")) == COUNT, sent
        return COUNT / seconds

    redbeat = median_of(lambda: rate(job_peers.redbeat_dispatch))
    apscheduler = median_of(lambda: rate(job_peers.apscheduler_dispatch))
    show("dispatch, RedBeat / APScheduler", f"{redbeat:,.0f}/s / {apscheduler:,.0f}/s")
    sound, bound = scripts.source, "LEAST_IN_TRANSIT = 3"
    lifted = f"LEAST_IN_TRANSIT = {COUNT * 10}"
    with mock.patch.object(scripts, "source", lambda name: sound(name).replace(bound, lifted)):
        rate = median_of(lambda: rate(ours))
    show_ratio("dispatch, broker bound lifted", rate, max(redbeat, apscheduler), 2, "the faster")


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


def bare_consume_rate(deployment):
    """Of messages that are all in the broker before the worker takes the first."""
    with peers.plain_celery(deployment) as plain:

        def send_then_release(some):
            plain.app.control.cancel_consumer("plain", reply=True, limit=1)
            time.sleep(1.5)  # the worker's last blocking read must run out
            plain.send_each(plain.one, some)
            plain.app.control.add_consumer("plain", reply=True, limit=1)
            wait_for(lambda: Ledger().marks[0], "the first task")
            return time.time()

        return peers.rate(COUNT, send_then_release)


def running(server, deployment, scheduler):
    server.client.flushall()
    bare, docket = bare_consume_rate(deployment), peers.docket_rate(deployment)
    show("Celery's bare consume rate / pydocket", f"{bare:,.0f}/s / {docket:,.0f}/s")
    quiet_worker(deployment, app=JOBS, module=None)
    deployment.beat(app=JOBS)
    scheduler.get_fleet("beside").add([1])

    def burst(count):
        def schedule():
            step = scheduler.step + 2 + count // 100_000
            with scheduler.bulk() as jobs:
                for each in ids(count):
                    jobs.schedule(f"job-{each}", "one", at_step=step, args=[each])
            assert scheduler.step < step
            return step * tick

        return count / Ledger().time_until_all(count, schedule)

    tick = scheduler.settings.tick.total_seconds()
    slowest_commands(server)
    for count, rounds in ((COUNT, 3), (100_000, 1)):
        rate = median_of(lambda count=count: burst(count), rounds)
        show_ratio(f"{count:,} due jobs run to the end", rate, bare, 0.7, "bare rate")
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
        dispatching(server, scheduler)
        registering(server, scheduler)
        staying_flat(server, scheduler)
    with rig("5s") as (server, deployment):
        running(server, deployment, peers.workload("jobs").scheduler)
