"""Says how a stored job differs in meaning from the job that an entry translates to."""

import json
from datetime import timedelta

from acctsched.celery_integration.routing import time_limits_of
from acctsched.cli.importing.schedules import is_on_boundary
from acctsched.cli.importing.translation import Translation, Translator
from acctsched.core.durations import to_datetime
from acctsched.jobs.definition import define_job, load_arguments, timeout_of
from acctsched.jobs.status import JobStatus

#: A job that differs in none of these makes the same calls as the entry, if in another way.
CALL = frozenset({"task", "schedule", "args", "kwargs"})


def differences(stored: JobStatus, job: Translation, translator: Translator) -> list[str]:
    """Name what differs, without the values, which may be secrets.

    `batch` is left out, as it changes only how the runs travel.
    """
    entry = job.entry
    defined = define_job(entry.name, entry.task, job.timing, job.options)
    policy, (args, kwargs) = defined.policy, load_arguments(defined.texts[2])
    limits = time_limits_of(translator.app.tasks.get(entry.task), policy)
    wanted = {
        "task": policy.task,
        "schedule": job.timing.in_words(),
        "args": args,
        "kwargs": kwargs,
        "track": policy.track,
        "timeout": _span(timeout_of(policy, limits) if policy.track else None),
        "retries": policy.retries,
        "missed": policy.missed,
        "grace": _span(policy.grace),
        "overlap": policy.overlap,
    }
    found = [name for name, value in wanted.items() if _differ(getattr(stored, name), value)]
    sending = policy.options or {}
    options = sorted(sending.keys() | stored.options.keys())
    found += (name for name in options if _differ(stored.options.get(name), sending.get(name)))
    if "schedule" not in found and not _has_fitting_start(stored, job, translator):
        found.append("start")
    return found


def _has_fitting_start(stored: JobStatus, job: Translation, translator: Translator) -> bool:
    """Whether the stored job's interval starts at a time that the entry could have given it.

    Each run under beat moves the entry's next turn, so the two need not be equal. The start of any
    other schedule is compared as part of its words.
    """
    if not (every := _span(job.timing.every)):
        return True
    entry, now, start = job.entry, translator.now, stored.start
    first = to_datetime(job.timing.at) or now
    if entry.start and entry.start > now and (start is None or start < first):
        return False
    if start and start > max(first, now + every):
        return False
    return is_on_boundary(entry.schedule, start, translator.zone)


def _differ(one: object, other: object) -> bool:
    # Python takes True for 1, but a task may not.
    return _as_text(one) != _as_text(other)


def _as_text(value: object) -> str:
    return json.dumps(value, sort_keys=True, default=str)


def _span(milliseconds: int | None) -> timedelta | None:
    return timedelta(milliseconds=milliseconds) if milliseconds else None
