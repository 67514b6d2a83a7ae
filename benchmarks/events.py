"""What listeners cost when nothing happens, and how they keep up when everything fails."""

import time
from itertools import pairwise

from benchmarks.refreshes import FLEETS
from benchmarks.rig import quiet_worker, rig, show, show_ratio, show_redis_latency, slowest_commands
from benchmarks.sweeps import load_paused, seconds_per_pass
from benchmarks.workloads.ledger import Ledger, notes
from tests.support.shops import scheduler_of
from tests.support.waiting import wait_for

LISTENERS = "benchmarks.workloads.listeners"
NO_OPS, FAILING = 3_000_000, 100_000


def run():
    without, with_listeners = map(_no_op_rate, (FLEETS, LISTENERS))
    show_ratio("no-op accounts, with listeners", with_listeners, without, 0.9, "without")
    _all_fail_at_once()


def _no_op_rate(module):
    with rig() as (_, deployment):
        quiet_worker(deployment, module=module)
        deployment.beat()
        return NO_OPS / seconds_per_pass(deployment, load_paused(deployment, "noop", NO_OPS))


def _all_fail_at_once():
    with rig() as (server, deployment):
        quiet_worker(deployment, module=LISTENERS)
        deployment.beat()
        scheduler = scheduler_of(deployment)
        scheduler.get_fleet("bystander").add([1])
        wait_for(lambda: notes("bystander"), "the sound fleet's first call")
        fleet = load_paused(deployment, "doomed", FAILING)
        slowest_commands(server)

        def fail_each_once():
            began = time.time()
            fleet.resume()
            wait_for(lambda: fleet.status().failing == FAILING, "every failure", 120)
            fleet.pause()
            show(f"{FAILING:,} accounts fail", f"{time.time() - began:.1f} s")
            return began

        seconds = Ledger().time_until_all(FAILING, fail_each_once)
        show("their last event is delivered after", f"{seconds:.1f} s", "< 60 s", seconds < 60)
        steps = sorted({int(at) for at in notes("bystander")})
        missed = sum(later - earlier - 1 for earlier, later in pairwise(steps))
        show("steps of 1 s that another fleet missed", str(missed), "0", not missed)
        show_redis_latency(server, "recording and delivering")
