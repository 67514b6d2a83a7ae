"""One contender's run, from an empty Redis to a finished ledger."""

import functools
import importlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from chaos import ledger, plan
from chaos.rig import audit, traffic
from chaos.rig.faults import Faults
from chaos.rig.operator import Operator
from chaos.rig.site import Site
from chaos.rig.staging import Staging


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


def _make_faults(site, faults, seed, note_health=lambda during: None):
    time.sleep(plan.LEASE)
    Faults(site, note_health).run(faults, seed)


def _run_with_edits(site, faults, seed):
    scheduler, stop = importlib.import_module(site.app).scheduler, threading.Event()
    operator = Operator(scheduler, seed)
    operator.load()
    site.open_staging()
    staging = Staging()
    staging.load()
    with ThreadPoolExecutor() as pool:
        helpers = [
            pool.submit(operator.work_until, stop),
            pool.submit(staging.work_until, stop),
            pool.submit(traffic.send_until, stop, scheduler.app),
            pool.submit(audit.watch_until, stop, scheduler, site.redis.client),
        ]
        try:
            _make_faults(site, faults, seed, functools.partial(audit.note_health, site))
        finally:
            stop.set()
        for helper in helpers:
            helper.result()
    time.sleep(2 * plan.LEASE)  # for the last jobs
    audit.note_final_state(scheduler, site.redis.client)
    audit.note_status(scheduler, plan.MAIN)
    audit.note_status(staging.scheduler, plan.STAGING)
    reports = {name: len(each.reports) for name, each in site.collectors.items()}
    ledger.note("collected", reports=reports)
