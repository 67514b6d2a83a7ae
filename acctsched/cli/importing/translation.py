"""Translates one entry into the job that means the same, and says what that cannot keep."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta, tzinfo
from typing import Any

from celery import Celery
from celery.schedules import crontab

from acctsched.cli.importing.entry import Entry
from acctsched.cli.importing.schedules import timing_of
from acctsched.cli.importing.sentry import lost_check_ins
from acctsched.core.durations import format_duration, instant_ms
from acctsched.errors import InvalidInput
from acctsched.jobs.definition import JobOptions
from acctsched.jobs.timing import Timing

COUNTS_FROM_NOW = "Its interval counts from now, as its last run is not known."


@dataclass
class Translation:
    entry: Entry
    timing: Timing
    options: JobOptions
    #: The first cron turn that its old scheduler has not sent, which may be in the past.
    unsent_turn: int | None = None
    notes: list[str] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Translator:
    app: Celery
    now: datetime
    step: timedelta
    zone: tzinfo
    #: The timeout for tasks that have no time limit.
    timeout: timedelta | None

    def translate(self, entry: Entry) -> Translation | None:
        """Return None if the entry has no run left. Raise InvalidInput if no job can equal it."""
        if entry.end and entry.end <= self.now:
            return None
        timing = self._timing(entry)
        job = Translation(entry, timing, _message_of(entry))
        if timing.cron and entry.enabled:
            job.unsent_turn = self._unsent_turn(entry, timing)
        first = job.unsent_turn or timing.first_due(instant_ms(self.now, "The time"))
        if first is None:
            return None
        if entry.one_off:
            job.timing, job.unsent_turn = Timing(first, until=timing.until), None
        self._limit_time(job)
        self._limit_lateness(job)
        if entry.end:
            job.options["until"] = entry.end
        if check_ins := lost_check_ins(entry):
            job.lost.append(check_ins)
        if timing.every and not (entry.last_run or entry.start):
            job.notes.append(COUNTS_FROM_NOW)
        if not entry.enabled:
            job.notes.append("Paused, as the entry is disabled.")
        return job

    def _timing(self, entry: Entry) -> Timing:
        if entry.one_off and isinstance(entry.schedule, datetime):
            timing = Timing(instant_ms(entry.schedule, "Its clocked time"))
        else:
            timing = timing_of(
                entry.schedule, zone=self.zone, last_run=entry.last_run, now=self.now
            )
        not_before = [timing.at, instant_ms(entry.start, "Its start") if entry.start else None]
        if timing.every and any(not_before) and not (entry.one_off or entry.schedule.relative):
            # Beat counts an overdue interval afresh from the late run, and not on its old grid.
            not_before.append(instant_ms(self.now, "The time"))
        return timing._replace(
            at=max(filter(None, not_before), default=None),
            until=None if entry.end is None else instant_ms(entry.end, "Its end"),
        )

    def _unsent_turn(self, entry: Entry, timing: Timing) -> int | None:
        if entry.last_run:
            since = instant_ms(entry.last_run, "Its last run")
        elif timing.at is not None:
            since = timing.at - 1
        else:
            return None
        if (deadline := self._deadline(entry)) is not None:
            since = max(since, instant_ms(self.now - deadline, "The starting deadline"))
        return timing.after(since, since)

    def _deadline(self, entry: Entry) -> timedelta | None:
        seconds = self.app.conf.get("beat_cron_starting_deadline")
        if seconds is None or not isinstance(entry.schedule, crontab):
            return None
        return timedelta(seconds=float(seconds))

    def _limit_time(self, job: Translation) -> None:
        task: Any = self.app.tasks.get(job.entry.task)
        if task is None:
            job.options["track"] = False
            job.notes.append(
                f"Only sent (track=False): this app has no task named {job.entry.task!r}."
            )
            return
        sending = job.entry.options or {}
        has_limit = any(
            sending.get(name) or getattr(task, name) or self.app.conf.get(f"task_{name}")
            for name in ("time_limit", "soft_time_limit")
        )
        job.options["timeout"] = False if has_limit or not self.timeout else self.timeout

    def _limit_lateness(self, job: Translation) -> None:
        if (deadline := self._deadline(job.entry)) is None:
            return
        if job.entry.one_off:
            job.lost.append("It runs however late, whatever beat_cron_starting_deadline says.")
            return
        # A tick can come up to a step after the turn, and a shorter grace would then skip it.
        grace = max(deadline, self.step)
        job.options["missed"], job.options["grace"] = "skip", grace
        late = f"A turn may start up to {format_duration(grace)} late"
        if deadline < grace:
            job.lost.append(f"{late}, as beat_cron_starting_deadline is under one step.")
        else:
            job.notes.append(f"{late}, as beat_cron_starting_deadline says.")


def _message_of(entry: Entry) -> JobOptions:
    if not (isinstance(entry.task, str) and isinstance(entry.options, Mapping | None)):
        raise InvalidInput("Its task must be a name, and its options a dict.")
    sending = entry.options or {}
    if not isinstance(headers := sending.get("headers") or {}, Mapping):
        raise InvalidInput("Its headers must be a dict.")
    return {
        "args": entry.args or (),
        "kwargs": entry.kwargs or {},
        # Beat adds this header, by which a task can tell a scheduled run from another call.
        "options": {**sending, "headers": {**headers, "celery_beat_task": True}},
        # Beat starts a run whether or not the last has ended, so the job does too.
        "overlap": "allow",
    }
