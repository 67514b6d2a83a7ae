"""Actions on one job."""

from collections.abc import Callable
from dataclasses import replace

from flask import url_for

from acctsched.dashboard.actions.plan import Answers, Plan
from acctsched.dashboard.visit import Visit
from acctsched.diagnosis.wording import counted


def run_job(visit: Visit) -> Plan:
    effect = "It runs once more, even if it is paused or done. Its turns do not move."
    plan = _for_job(visit, "Run", effect, visit.scheduler.run_now, "Asked for a run of")
    return replace(plan, count=1)


def pause_job(visit: Visit) -> Plan:
    effect = "Its turns are skipped until it is resumed."
    return _for_job(visit, "Pause", effect, visit.scheduler.pause, "Paused")


def resume_job(visit: Visit) -> Plan:
    effect = "It runs again, on its own times."
    return _for_job(visit, "Resume", effect, visit.scheduler.resume, "Resumed")


def cancel_job(visit: Visit) -> Plan:
    job = visit.scheduler.describe(visit.required("job"))
    effect = (
        "This deletes the job and its history, and cannot be undone. A run in progress goes on."
    )
    for listener in visit.scheduler.listeners():
        if listener.name == job.name:
            effect += f" It is a listener, with {counted(listener.waiting, 'event')} waiting."
    if job.declared:
        effect += " It comes back as long as the code declares it, so a pause may serve better."
    plan = _for_job(visit, "Cancel", effect, visit.scheduler.cancel, "Cancelled")
    return replace(plan, count=1, onward=url_for("jobs"))


def _for_job(
    visit: Visit, verb: str, effect: str, call: Callable[[str], object], done: str
) -> Plan:
    name = visit.scheduler.describe(visit.required("job")).name

    def run(_: Answers) -> str:
        call(name)
        return f"{done} job {name}."

    return Plan(f"{verb} job {name}", effect, run, url_for("job", job=name))
