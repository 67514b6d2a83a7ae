"""Notes what acctsched and Redis hold, for the checks that calls alone cannot settle."""

import contextlib
import json

import redis

from acctsched import AcctschedError, Scheduler
from chaos import ledger, plan
from chaos.workloads.common import new_app

_LENGTH = {b"hash": "HLEN", b"zset": "ZCARD", b"list": "LLEN", b"set": "SCARD", b"string": "STRLEN"}
_WITH_BROKEN = sorted({fleet for fleet, _ in plan.BROKEN})


def watch_until(stop, scheduler, client):
    """Each step, what waits in the broker, and which accounts are newly said to have died."""
    seen = set()
    while not stop.wait(1):
        with contextlib.suppress(redis.RedisError):
            waiting = client.lrange("celery", 0, -1)
            ledger.note("queue", refreshes=sum(b"acctsched.refresh" in each for each in waiting))
        with contextlib.suppress(AcctschedError):
            for name, each in _errors(scheduler, plan.FLEETS):
                if "died" in each.error and (flag := (name, each.id, each.failed_at)) not in seen:
                    seen.add(flag)
                    at = each.failed_at.timestamp()
                    ledger.note("flagged", group=name, id=each.id, error=each.error, failed_at=at)


def note_health(site, during):
    answer = site.command_line("health", "--json")
    try:
        verdict = json.loads(answer.stdout)
    except ValueError:  # A command that crashes also exits with 1, but has judged nothing.
        verdict = {"state": None, "problems": answer.stderr.splitlines()[-1:]}
    state, problems = verdict["state"], verdict["problems"]
    ledger.note("health", during=during, code=answer.returncode, state=state, problems=problems)


def note_status(scheduler, owner):
    status = scheduler.status()
    jobs = scheduler.jobs(limit=status.jobs.total or 1)
    ledger.note(
        "status",
        owner=owner,
        accounts={fleet.name: fleet.accounts for fleet in status.fleets},
        jobs=status.jobs.total,
        job_owners=[plan.STAGING if plan.STAGING in job.args else plan.MAIN for job in jobs],
        workers=[worker.name for worker in scheduler.workers()],
    )


def note_final_state(scheduler, client):
    fleets = scheduler.declared_fleets
    jobs = {name: scheduler.describe(name) for name in plan.RECURRING}
    ledger.note(
        "final",
        members={name: list(fleet) for name, fleet in fleets.items()},
        schedules=[[each, fleets["plans"].describe(each).schedule] for each in fleets["plans"]],
        errors=[[name, each.id, each.error] for name, each in _errors(scheduler, _WITH_BROKEN)],
        job_errors={name: job.error for name, job in jobs.items()},
        next_due={name: job.next_due.timestamp() for name, job in jobs.items()},
        keys={
            key.decode(): client.execute_command(_LENGTH.get(client.type(key), "EXISTS"), key)
            for key in client.scan_iter(count=1000)
        },
        settings=_settings_changed_by_mounting(),
    )


def _errors(scheduler, fleets):
    return [(name, each) for name in fleets for each in scheduler.declared_fleets[name].errors()]


def _settings_changed_by_mounting():
    bare, mounted = new_app("bare"), new_app("mounted")
    Scheduler(mounted)
    mounted.finalize()
    return sorted(name for name in mounted.conf if mounted.conf[name] != bare.conf.get(name))
