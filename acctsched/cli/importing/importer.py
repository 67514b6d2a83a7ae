"""Decides what becomes of each entry, and stores those that can be kept."""

import contextlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Literal

from acctsched import Scheduler
from acctsched.api.scheduling import Scheduling
from acctsched.cli.importing.comparison import CALL, differences
from acctsched.cli.importing.entry import Entry, LeftOut, kept_by_beat
from acctsched.cli.importing.translation import COUNTS_FROM_NOW, Translation, Translator
from acctsched.core.durations import instant_ms, to_datetime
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
            if (stored := self._stored(entry.name)) and self._reconcile(stored, job):
                return Outcome(entry.name, "present", words, lost=job.lost), job
        except InvalidInput as error:
            return Outcome(entry.name, "refused", reason=mask_secrets(str(error))), None
        if job.unsent_turn and to_datetime(job.unsent_turn) <= self.translator.now:
            job.notes.append("It also runs now, for a turn that beat has not recorded as sent.")
        return Outcome(entry.name, "imported", words, notes=job.notes, lost=job.lost), job

    def _reconcile(self, stored: JobStatus, job: Translation) -> bool:
        """Return True if the stored job is to stay as it is, and else prepare `job` to replace it.

        Raise InvalidInput if it neither keeps the entry's meaning nor may be replaced.
        """
        if stored.declared:
            raise InvalidInput("The code declares a job of this name with @scheduler.job.")
        different = differences(stored, job, self.translator)
        if stored.runs and not job.timing.repeats and CALL.isdisjoint(different):
            # Its only run has been made, and storing it with other options would make another.
            return True
        is_paused = stored.state == "paused"
        if job.entry.enabled and is_paused:
            raise InvalidInput(
                "A paused job has this name, so nothing would run. Resume or cancel it first."
            )
        must_pause = not (job.entry.enabled or is_paused)
        if self.replace:
            _carry_turns_over(stored, job, different)
            if must_pause:
                job.notes.append("Its job was not paused. If it should go on, resume it.")
            return False
        if must_pause:
            raise InvalidInput("It is disabled, but its job is not paused. --replace pauses it.")
        if different:
            raise InvalidInput(
                f"A different job has this name: it differs in {', '.join(different)}."
                " --replace overwrites it."
            )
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
                if self._stored(name) is None:
                    self.scheduler.schedule(name, job.entry.task, at=far_ahead)
                self.scheduler.pause(name)
                _schedule(self.scheduler, job)

    def _run_missed_turns(self, jobs: list[Translation]) -> None:
        """Run each cron job whose last turn beat has not sent, as a restarted beat would."""
        now = self.scheduler.now
        for job in jobs:
            turn = to_datetime(job.unsent_turn)
            if turn is None or turn > now or not (stored := self._stored(job.entry.name)):
                continue
            # A job that has done anything has covered the turn, so a second import adds no run.
            is_unused = stored.state in ("pending", "done") and not _has_begun(stored)
            if is_unused and (stored.next_due is None or turn < stored.next_due):
                self.scheduler.run_now(stored.name)


def _carry_turns_over(stored: JobStatus, job: Translation, different: list[str]) -> None:
    """Keep the stored job's turns. Counting from the entry's last run could repeat one of them."""
    if job.timing.every and not {"schedule", "start"}.intersection(different):
        start = instant_ms(stored.start, "Its start") if stored.start else None
        job.timing = job.timing._replace(at=start)
        job.notes[:] = [note for note in job.notes if note != COUNTS_FROM_NOW]
    if _has_begun(stored):
        job.unsent_turn = None


def _has_begun(job: JobStatus) -> bool:
    return bool(job.runs or job.skipped or job.history)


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
