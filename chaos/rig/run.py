"""One contender's run, from an empty Redis to a finished ledger."""

import importlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from chaos import ledger, plan
from chaos.rig import audit
from chaos.rig.faults import Faults
from chaos.rig.operator import Operator
from chaos.rig.site import Site


def run(folder, contender, faults, seed, broken_guarantee=None):
    with Site(folder, contender, broken_guarantee) as site:
        ledger.note("seed", seed=seed)
        site.open()
        if contender == "acctsched":
            _run_with_edits(site, faults, seed)
        else:
            steady = plan.FLEETS["plain"].steady
            ledger.note("edit", action="add", group="plain", ids=steady, began=time.time())
            _make_faults(site, faults, seed)
            time.sleep(plan.LEASE)
        ledger.note("over")
    return site.ledger


def _make_faults(site, faults, seed):
    time.sleep(plan.LEASE)
    Faults(site).run(faults, seed)


def _run_with_edits(site, faults, seed):
    scheduler, stop = importlib.import_module(site.app).scheduler, threading.Event()
    operator = Operator(scheduler, seed)
    operator.load()
    with ThreadPoolExecutor() as pool:
        helpers = [
            pool.submit(operator.work_until, stop),
            pool.submit(audit.watch_until, stop, scheduler, site.redis.client),
        ]
        try:
            _make_faults(site, faults, seed)
        finally:
            stop.set()
        for helper in helpers:
            helper.result()
    time.sleep(2 * plan.LEASE)  # for the last jobs
    audit.note_final_state(scheduler, site.redis.client)
