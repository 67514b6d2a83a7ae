"""Notes what acctsched and Redis hold, for the checks that calls alone cannot settle."""

import contextlib
import itertools

import redis

from acctsched import Scheduler
from chaos import ledger, plan
from chaos.workloads.common import new_app

_LENGTH = {b"hash": "HLEN", b"zset": "ZCARD", b"list": "LLEN", b"set": "SCARD", b"string": "STRLEN"}


def watch_until(stop, scheduler, client):
    """Each step, what waits in the broker; and a message that is none of acctsched's."""
    for label in itertools.count():
        if stop.wait(1):
            return
        with contextlib.suppress(redis.RedisError):
            waiting = client.lrange("celery", 0, -1)
            ledger.note("queue", refreshes=sum(b"acctsched.refresh" in each for each in waiting))
        with contextlib.suppress(Exception):
            scheduler.app.send_task("guest", [label], retry=False)
            ledger.note("sent", id=label)


def note_final_state(scheduler, client):
    fleets = scheduler.declared_fleets
    jobs = {name: scheduler.describe(name) for name in plan.RECURRING}
    ledger.note(
        "final",
        members={name: list(fleet) for name, fleet in fleets.items()},
        errors=[[each.id, each.error] for each in fleets["broken"].errors()],
        job_errors={name: job.error for name, job in jobs.items()},
        next_due={name: job.next_due.timestamp() for name, job in jobs.items()},
        keys={
            key.decode(): client.execute_command(_LENGTH.get(client.type(key), "EXISTS"), key)
            for key in client.scan_iter(count=1000)
        },
        settings=_settings_changed_by_mounting(),
    )


def _settings_changed_by_mounting():
    bare, mounted = new_app("bare"), new_app("mounted")
    Scheduler(mounted)
    mounted.finalize()
    return sorted(name for name in mounted.conf if mounted.conf[name] != bare.conf.get(name))
