"""A user's module for real workers, and a view of it from the test's own process."""

import textwrap

from tests.support.fleets import new_scheduler

_SHOP = """
import os, signal, sys, time
from acctsched import *
from ledger import note

@scheduler.fleet("shop", {options})
{kind} shop(account):
{body}
"""


def write_shop(deployment, options, body="note(id=account.id)", *, ids=(), kind="def"):
    """Write shop.py with one fleet, store its accounts, and return the fleet."""
    body = textwrap.indent(textwrap.dedent(body), "    ")
    deployment.write("shop", _SHOP.format(options=options, body=body, kind=kind))
    loaded = deployment.run("-c", f"import shop; shop.shop.add({ids!r})")
    assert loaded.returncode == 0, loaded.stderr
    return scheduler_of(deployment).get_fleet("shop") if ids else None


def scheduler_of(deployment):
    return new_scheduler(
        broker_url=deployment.redis_url, acctsched_tick=deployment.env["ACCTSCHED_TICK"]
    )


def ids_noted(deployment, **matching):
    return [note["id"] for note in deployment.notes(**matching)]


def add_to_one_slot(scheduler, count, steps_ahead=1):
    """Add `count` ids to the hourly fleet, due in a moment and then not again during the test."""
    fleet = scheduler.get_fleet("shop")
    while True:
        step = scheduler.step
        ids = range((step + steps_ahead) % 3600, count * 3600, 3600)
        fleet.add(ids)
        if scheduler.step < step + steps_ahead:
            return fleet, ids
        fleet.remove(ids)
        steps_ahead += 1
