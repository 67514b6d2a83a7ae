"""Decides what becomes of each entry, and stores those that can be kept."""

import contextlib
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Literal

from acctsched import Scheduler
from acctsched.api.scheduling import Scheduling
from acctsched.cli.importing.entry import Entry, LeftOut, kept_by_beat
from acctsched.cli.importing.translation import Translation, Translator
from acctsched.core.durations import to_datetime
from acctsched.core.secrets import mask_secrets
from acctsched.errors import InvalidInput, NotFound
from acctsched.jobs.status import JobStatus

_FAR_AHEAD = timedelta(days=3650)


@dataclass(frozen=True)
class Outcome:
    name: str
    result: Literal["imported", "present", "refused", "ignored"]
    schedule: str | None = None
    reason: str | None = None
    #: How the job differs from a plain one.
    notes: list[str] = field(default_factory=list)
    #: What the entry did and the job does not.
    lost: list[str] = field(default_factory=list)


@dataclass
class Importer:
    scheduler: Scheduler
    translator: Translator
    replace: bool
    #: Switches the named entries off in their source, if the import can do that.
    disabling: Callable[[list[str]], contextlib.AbstractContextManager[None]] | None = None

    def take_over(self, entries: Iterable[Entry | LeftOut], *, dry_run: bool) -> list[Outcome]:
        decisions = [self._decide(entry) for entry in entries]
        if not dry_run:
            kept = [job for _, job in decisions if job]
            new = [job for outcome, job in decisions if job and outcome.result == "imported"]
            with (self.disabling or contextlib.nullcontext)([job.entry.name for job in kept]):
                self._store(new)
                self._run_missed_turns(kept)
        return [outcome for outcome, _ in decisions]

    def _decide(self, entry: Entry | LeftOut) -> tuple[Outcome, Translation | None]:
        if isinstance(entry, Entry):
            entry = kept_by_beat(entry.name, entry.task) or entry
        if isinstance(entry, LeftOut):
            return Outcome(entry.name, entry.result, reason=mask_secrets(entry.reason)), None
        try:
            if (job := self.translator.translate(entry)) is None:
                return Outcome(entry.name, "ignored", reason="It expires before another run."), None
            with self.scheduler.bulk(dry_run=True) as trial:
                _schedule(trial, job)
            words = job.timing.in_words()
            if self._is_present(job):
                return Outcome(entry.name, "present", words, lost=job.lost), job
        except InvalidInput as error:
            return Outcome(entry.name, "refused", reason=mask_secrets(str(error))), None
        if job.unsent_turn and to_datetime(job.unsent_turn) <= self.translator.now:
            job.notes.append("It also runs now, for a turn that beat has not recorded as sent.")
        return Outcome(entry.name, "imported", words, notes=job.notes, lost=job.lost), job

    def _is_present(self, job: Translation) -> bool:
        """Whether an equal job is stored. An interval's start is ignored, as each run moves it."""
        entry = job.entry
        if (stored := self._stored(entry.name)) is None:
            return False
        if stored.declared:
            raise InvalidInput("The code declares a job of this name with @scheduler.job.")
        if self.disabling and entry.enabled and stored.state == "paused":
            raise InvalidInput("A paused job has this name, so nothing would run. Cancel it first.")
        if self.replace:
            return False
        args, kwargs = json.loads(json.dumps([entry.args or [], dict(entry.kwargs or {})]))
        queue = (entry.options or {}).get("queue") or stored.queue
        wanted = (entry.task, job.timing.in_words(), args, kwargs, queue)
        if (stored.task, stored.schedule, stored.args, stored.kwargs, stored.queue) != wanted:
            raise InvalidInput("A different job has this name. --replace overwrites it.")
        return True

    def _stored(self, name: str) -> JobStatus | None:
        try:
            return self.scheduler.describe(name)
        except NotFound:
            return None

    def _store(self, jobs: list[Translation]) -> None:
        with self.scheduler.bulk() as bulk:
            for job in jobs:
                if job.entry.enabled:
                    _schedule(bulk, job)
                    continue
                # A placeholder is paused and then replaced, so the real job is never briefly
                # unpaused.
                name, far_ahead = job.entry.name, self.translator.now + _FAR_AHEAD
                self.scheduler.schedule(name, job.entry.task, at=far_ahead)
                self.scheduler.pause(name)
                _schedule(self.scheduler, job)

    def _run_missed_turns(self, jobs: list[Translation]) -> None:
        """A cron job begins with a turn to come, but a restarted beat makes up for a missed one."""
        now = self.scheduler.now
        for job in jobs:
            turn = to_datetime(job.unsent_turn)
            if turn is None or turn > now or not (stored := self._stored(job.entry.name)):
                continue
            # A job that has done anything has covered the turn, so a second import adds no run.
            has_begun = stored.runs or stored.skipped or stored.history
            is_idle = stored.state in ("pending", "done")
            if is_idle and not has_begun and (stored.next_due is None or turn < stored.next_due):
                self.scheduler.run_now(stored.name)


def _schedule(jobs: Scheduling, job: Translation) -> None:
    name, task, timing, options = job.entry.name, job.entry.task, job.timing, job.options
    first = to_datetime(timing.at)
    if cron := timing.cron:
        jobs.schedule_cron(
            name, task, cron.expression, cron.tz, both_days=cron.both_days, first=first, **options
        )
    elif timing.every:
        every = timedelta(milliseconds=timing.every)
        jobs.schedule_every(name, task, every, first=first, tz=timing.tz, **options)
    else:
        jobs.schedule(name, task, at=first, **options)
