"""Ten million accounts at the real tick for two periods, with persistence on."""

import contextlib
import os
import time
from typing import NamedTuple

from matplotlib.figure import Figure

from benchmarks.rig import quiet_worker, rig, show, show_redis_latency, slowest_commands
from benchmarks.usage import cpu_seconds, own_megabytes, redis_megabytes
from benchmarks.workloads.ledger import Turns, ids
from tests.support.deployment import CHECKOUT
from tests.support.shops import scheduler_of

ACCOUNTS, PERIODS, SLOTS, TICK = 10_000_000, 2, 15, 60
PLOT = CHECKOUT / "docs" / "scale.png"


class Step(NamedTuple):
    on_time: int
    last_call: int
    worker_cpu: float
    redis_cpu: float
    worker_memory: float
    redis_memory: float


@contextlib.contextmanager
def large_fleet(accounts):
    """Yields Redis, the deployment, a worker and a scheduler. The fleet is still empty."""
    os.environ["BENCH_ACCOUNTS"] = str(accounts)
    with rig(f"{TICK}s", "--appendonly", "yes") as (server, deployment):
        worker = quiet_worker(deployment, module="benchmarks.workloads.scale")
        yield server, deployment, worker, scheduler_of(deployment)


def run():
    with large_fleet(ACCOUNTS) as (server, deployment, worker, scheduler):
        deployment.beat()
        if time.time() % TICK > 20:
            time.sleep(TICK - time.time() % TICK)
        loaded_in = scheduler.step
        scheduler.get_fleet("shop").add(ids(ACCOUNTS))
        assert scheduler.step == loaded_in, "the load ran into the next step"
        slowest_commands(server)
        steps = list(watch(server, worker, loaded_in + 1))
        show_redis_latency(server, "in all that time")
        repeats = ACCOUNTS - Turns().calls[:].count(PERIODS)

    due, on_time = ACCOUNTS * PERIODS, sum(step.on_time for step in steps)
    show("refreshes in their own step", f"{on_time:,}", f"{due:,}", on_time == due)
    show(f"accounts not called exactly {PERIODS} times", repeats, "0", not repeats)
    for name in Step._fields[1:]:
        first, second = (
            [getattr(s, name) for s in half] for half in (steps[:SLOTS], steps[SLOTS:])
        )
        ranges = (f"{min(half):.2f} to {max(half):.2f}" for half in (first, second))
        show(f"{name.replace('_', ' ')}, in each period", " / ".join(ranges))
    plot(steps)


def watch(server, worker, first_step):
    used = cpu_seconds(worker), cpu_seconds(server.process)
    for number in range(PERIODS * SLOTS):
        time.sleep((first_step + number + 1) * TICK - 5 - time.time())
        calls, late = Turns().of_slot((first_step + number) % SLOTS)
        turn = number // SLOTS + 1
        before, used = used, (cpu_seconds(worker), cpu_seconds(server.process))
        yield Step(
            sum(
                count == turn and seconds < TICK for count, seconds in zip(calls, late, strict=True)
            ),
            max(late) + 1,
            used[0] - before[0],
            used[1] - before[1],
            own_megabytes(worker),
            redis_megabytes(server),
        )


def plot(steps):
    figure = Figure(figsize=(9, 3), layout="constrained")
    figure.suptitle(f"{ACCOUNTS:,} accounts every {SLOTS} minutes", x=0.01, ha="left")
    panels = {"CPU seconds in each minute": "cpu", "Memory, MB": "memory"}
    for axes, (title, kind) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        for part, label in (("worker", "Worker, three processes"), ("redis", "Redis")):
            values = [getattr(step, f"{part}_{kind}") for step in steps]
            axes.plot(range(1, len(steps) + 1), values, marker=".", label=label)
        axes.set(title=title, xlabel="Minute", ylim=(0, axes.get_ylim()[1] * 1.3))
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper right", ncols=2)
    figure.savefig(PLOT, dpi=110)
