"""Decides what becomes of each entry, and stores those that can be kept."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta, tzinfo
from typing import Any, Literal

from acctsched import Scheduler
from acctsched.api.scheduling import Scheduling
from acctsched.cli.importing.beat import Entry, Unreadable
from acctsched.cli.importing.schedules import timing_of
from acctsched.core.durations import to_datetime
from acctsched.core.secrets import mask_secrets
from acctsched.errors import InvalidInput, NotFound
from acctsched.jobs.definition import JobOptions
from acctsched.jobs.timing import Timing

_NOT_TO_IMPORT = {
    "acctsched.tick": "It is acctsched's own tick, which beat must go on sending.",
    "celery.backend_cleanup": "Beat adds this entry by itself.",
}
_FAR_AHEAD = timedelta(days=3650)


@dataclass(frozen=True)
class Outcome:
    name: str
    result: Literal["imported", "present", "refused", "ignored"]
    schedule: str | None = None
    reason: str | None = None
    #: How the job differs from a plain one, or from its entry.
    notes: list[str] = field(default_factory=list)


@dataclass
class Importer:
    scheduler: Scheduler
    zone: tzinfo
    timeout: timedelta | None
    replace: bool

    def take_over(self, entries: Iterable[Entry | Unreadable], *, dry_run: bool) -> list[Outcome]:
        now = self.scheduler.now
        with self.scheduler.bulk(dry_run=dry_run) as jobs:
            return [self._outcome(entry, jobs, now, dry_run) for entry in entries]

    def _outcome(
        self, entry: Entry | Unreadable, jobs: Scheduling, now: datetime, dry_run: bool
    ) -> Outcome:
        if isinstance(entry, Unreadable):
            return Outcome(entry.name, "refused", reason=entry.reason)
        if entry.name == entry.task and entry.name in _NOT_TO_IMPORT:
            return Outcome(entry.name, "ignored", reason=_NOT_TO_IMPORT[entry.name])
        try:
            timing = timing_of(entry.schedule, zone=self.zone, last_run=entry.last_run, now=now)
            options, notes = self._options(entry, timing)
            with self.scheduler.bulk(dry_run=True) as trial:
                _schedule(trial, entry, timing, options)
            if self._is_present(entry, timing):
                return Outcome(entry.name, "present", timing.in_words())
        except InvalidInput as error:
            return Outcome(entry.name, "refused", reason=mask_secrets(str(error)))
        if not entry.enabled:
            notes.append("Paused, as the entry is disabled.")
            if not dry_run:
                # A placeholder is paused and then replaced, so the real job is never briefly
                # unpaused.
                self.scheduler.schedule(entry.name, entry.task, at=now + _FAR_AHEAD)
                self.scheduler.pause(entry.name)
        _schedule(jobs if entry.enabled or dry_run else self.scheduler, entry, timing, options)
        return Outcome(entry.name, "imported", timing.in_words(), notes=notes)

    def _options(self, entry: Entry, timing: Timing) -> tuple[JobOptions, list[str]]:
        if not (isinstance(entry.task, str) and isinstance(entry.options, Mapping | None)):
            raise InvalidInput("Its task must be a name, and its options a dict.")
        app, sending, notes = self.scheduler.app, entry.options or {}, []
        options: JobOptions = {
            "args": entry.args or (),
            "kwargs": entry.kwargs or {},
            "options": sending,
            # Beat starts a run whether or not the last has ended, so the job does too.
            "overlap": "allow",
        }
        task: Any = app.tasks.get(entry.task)
        if task is None:
            options["track"] = False
            notes.append(f"Only sent (track=False): this app has no task named {entry.task!r}.")
        elif not (task.time_limit or app.conf.task_time_limit or sending.get("time_limit")):
            options["timeout"] = self.timeout
            if self.timeout is None:
                notes.append("A run now ends after 1h, as its task has no limit. See --timeout.")
        if timing.cron and app.conf.get("beat_cron_starting_deadline") is not None:
            options["missed"] = "skip"
            notes.append("A turn over one step late is skipped, for beat_cron_starting_deadline.")
        return options, notes

    def _is_present(self, entry: Entry, timing: Timing) -> bool:
        """Whether an equal job is stored. Start times are ignored, as a live RedBeat moves them."""
        try:
            job = self.scheduler.describe(entry.name)
        except NotFound:
            return False
        if job.declared:
            raise InvalidInput("The code declares a job of this name with @scheduler.job.")
        if self.replace:
            return False
        arguments = json.loads(json.dumps([entry.args or [], dict(entry.kwargs or {})]))
        wanted = [entry.task, timing.in_words(), *arguments]
        if [job.task, job.schedule, job.args, job.kwargs] != wanted:
            raise InvalidInput("A different job has this name. --replace overwrites it.")
        return True


def _schedule(jobs: Scheduling, entry: Entry, timing: Timing, options: JobOptions) -> None:
    if cron := timing.cron:
        jobs.schedule_cron(
            entry.name, entry.task, cron.expression, tz=cron.tz, both_days=cron.both_days, **options
        )
    else:
        every, first = timedelta(milliseconds=timing.every or 0), to_datetime(timing.at)
        jobs.schedule_every(entry.name, entry.task, every=every, first=first, **options)
