"""The one diagnosis that `health`, `status`, `why` and the dashboard share."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from acctsched.diagnosis import notes
from acctsched.diagnosis.accounts import Explanation, explain_account
from acctsched.diagnosis.fleets import Verdict, is_in_trouble, judge_fleet, trouble_first
from acctsched.diagnosis.health import VERDICTS, Health, check_health
from acctsched.diagnosis.notes import Note, Tone

if TYPE_CHECKING:
    from acctsched import Scheduler
    from acctsched.control.status import Status
    from acctsched.fleets.status.accounts import AccountStatus
    from acctsched.fleets.status.models import FleetStatus

_LEVELS = ("problem", "warning", "info")


class Diagnosis:
    """What is wrong now, and why. Making one reads the status and the workers from Redis.

    Fleets are judged by their freshness at the last tick, until `read_freshness` has read it anew.
    """

    def __init__(self, scheduler: Scheduler, status: Status | None = None) -> None:
        self._scheduler = scheduler
        self.status = status or scheduler.status()
        self.workers = scheduler.workers()
        self.health: Health = check_health(scheduler, self.status, self.workers)
        self.fleets = {fleet.name: fleet for fleet in self.status.fleets}
        self._fleet_notes: dict[str, list[Note]] = {}

    @property
    def outage(self) -> Note | None:
        """Why nothing at all is being started, if that is so."""
        return self.health.outage

    @cached_property
    def notes(self) -> list[Note]:
        """Every note, the gravest first."""
        of_fleets = (note for fleet in self.ranked() for note in self.notes_on_fleet(fleet.name))
        return sorted(
            [*self._general_notes, *of_fleets],
            key=lambda note: (
                _LEVELS.index(note.level),
                not note.is_about_all,
                not self._is_grave(note),
            ),
        )

    @property
    def tone(self) -> Tone:
        """The colour of the whole deployment, which is "good" only if nothing needs a look."""
        if troubles := [note for note in self.notes if note.level != "info"]:
            return "bad" if any(map(self._is_grave, troubles)) else "warn"
        return "good" if self.health.state == "healthy" else "idle"

    @property
    def headline(self) -> str:
        if self.health.state == "healthy" and self.tone != "good":
            return "Work is moving, but something needs a look."
        return VERDICTS[self.health.state]

    def read_freshness(self, names: Iterable[str]) -> None:
        """Read these fleets' freshness, in one round trip."""
        unread = [name for name in names if self.fleets[name].freshness is None]
        found = self._scheduler._survey_of(unread).freshness() if unread else {}
        for name, freshness in found.items():
            self.fleets[name] = replace(self.fleets[name], freshness=freshness)
            self._fleet_notes.pop(name, None)
            vars(self).pop("notes", None)

    def notes_on_fleet(self, name: str) -> list[Note]:
        if name not in self._fleet_notes:
            problems = self._problems_by_fleet.get(name, [])
            found = notes.fleet_notes(self.fleets[name], self.status, is_outage=bool(self.outage))
            # A problem that health has found says more than the warning of the same label.
            labels = {note.label for note in problems}
            self._fleet_notes[name] = [*problems, *(n for n in found if n.label not in labels)]
        return self._fleet_notes[name]

    def texts_on(self, fleets: Collection[str] = ()) -> list[str]:
        """What holds these fleets back, beginning with anything that holds all work back."""
        own = [note for name in fleets if name in self.fleets for note in self.notes_on_fleet(name)]
        return [note.text for note in (*self._stopping_all, *own)]

    def verdict_on(self, name: str) -> Verdict:
        """Sum up one fleet. For several, a call of `read_freshness` first saves round trips."""
        self.read_freshness([name])
        return judge_fleet(self.fleets[name], [*self._stopping_all, *self.notes_on_fleet(name)])

    def ranked(self) -> list[FleetStatus]:
        """The fleets, those in trouble first."""
        return sorted(
            self.fleets.values(),
            key=lambda fleet: trouble_first(fleet, self.notes_on_fleet(fleet.name)),
        )

    def explain(self, fleet: str, account: AccountStatus, *, forecasts: bool = True) -> Explanation:
        """Say what an account waits for, and when it will really be tried.

        The forecast for an account on a waitlist takes a round trip, so a list leaves it out.
        """
        place = account.waitlisted if forecasts else None
        forecast = self._scheduler._survey_of([fleet]).forecast(place).get(fleet) if place else None
        is_outage = bool(self.outage)
        return explain_account(account, self.fleets[fleet], self.status.now, forecast, is_outage)

    def _is_grave(self, note: Note) -> bool:
        if note.fleet and note.fleet in self.fleets:
            return is_in_trouble(self.fleets[note.fleet], self.notes_on_fleet(note.fleet))
        return note.level == "problem"

    @cached_property
    def _general_notes(self) -> list[Note]:
        report, found = self.status, [note for note in self.health.notes if not note.fleet]
        if not self.outage:
            found += notes.startup_notes(report, self.workers)
        found += notes.data_loss_notes(report)
        return [*found, *notes.job_notes(report), *notes.listener_notes(report)]

    @cached_property
    def _stopping_all(self) -> list[Note]:
        return [note for note in self._general_notes if note.stops_all]

    @cached_property
    def _problems_by_fleet(self) -> dict[str, list[Note]]:
        found: dict[str, list[Note]] = {}
        for note in self.health.notes:
            if note.fleet:
                found.setdefault(note.fleet, []).append(note)
        return found
