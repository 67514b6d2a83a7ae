"""Reads the data for one view of the page. Every list is bounded, however much is stored."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from acctsched import AcctschedError, Fleet, Scheduler
from acctsched.dashboard.charts import Chart, charts_of
from acctsched.dashboard.heat_map import HeatMap, heat_map_of
from acctsched.diagnosis.notes import is_ticking, listener_notes
from acctsched.diagnosis.quotas import QuotaRow, quota_rows
from acctsched.errors import IncompatibleStore

if TYPE_CHECKING:
    from acctsched.control.status import Status
    from acctsched.fleets.status.accounts import AccountStatus, Cause, Forecast
    from acctsched.fleets.status.models import FleetStatus, Freshness, ScheduleStatus
    from acctsched.jobs.status import JobStatus

FLEETS_PER_PAGE = 8
JOBS_PER_PAGE = 15
MOST_CAUSES = 8
MOST_SCHEDULES = 8
MOST_LISTED = 5
MOST_QUOTAS = 8
# Reading more than these would slow every update, so it is done only on request.
MOST_SLOTS_UNASKED = 2000
MOST_SCHEDULES_UNASKED = 500


@dataclass(frozen=True)
class Query:
    NAMES: ClassVar = ("fleet", "account", "fleets", "jobs", "slots")

    fleet: str
    account: str
    fleets_page: int
    jobs_page: int
    all_slots: bool

    @classmethod
    def of(cls, args: Mapping[str, str]) -> Query:
        """Parse a query string. A page number that is not valid counts as 1."""
        fleet, account, fleets, jobs, slots = (args.get(name, "") for name in cls.NAMES)
        return cls(fleet, account, _page_number(fleets), _page_number(jobs), slots == "all")


@dataclass(frozen=True)
class Paging:
    number: int
    pages: int
    offset: int

    @classmethod
    def of(cls, wanted: int, total: int, size: int) -> Paging:
        """The existing page that is nearest to the wanted one."""
        pages = max(1, math.ceil(total / size))
        number = max(1, min(wanted, pages))
        return cls(number, pages, (number - 1) * size)


@dataclass(frozen=True)
class Card:
    status: FleetStatus
    freshness: Freshness


@dataclass(frozen=True)
class Detail:
    card: Card
    charts: list[Chart]
    heat_map: HeatMap | None
    #: The commonest schedules, if accounts have any but the fleet's and they were read.
    schedules: list[ScheduleStatus]
    causes: list[Cause]
    more_causes: int
    stale: list[AccountStatus]
    #: The account that was looked up, or why there is none.
    account: AccountStatus | str | None
    #: When that account is called, if it is on a waitlist.
    forecast: Forecast | None


@dataclass(frozen=True)
class Page:
    query: Query
    status: Status
    ticking: bool
    listener_notes: list[str]
    workers: int
    cards: list[Card]
    #: Why the chosen fleet cannot be shown.
    refusal: str | None
    fleets_paging: Paging
    detail: Detail | None
    quotas: list[QuotaRow]
    more_quotas: int
    jobs: list[JobStatus]
    jobs_paging: Paging


def read_page(scheduler: Scheduler, query: Query) -> Page:
    """Read all that the page shows for this query, with the fleets in trouble first."""
    status = scheduler.status()
    fleets = {fleet.name: fleet for fleet in scheduler.fleets()}
    ranked = sorted((each for each in status.fleets if each.name in fleets), key=_trouble_first)
    paging = Paging.of(query.fleets_page, len(ranked), FLEETS_PER_PAGE)
    shown = ranked[paging.offset : paging.offset + FLEETS_PER_PAGE]
    asked = [each for each in ranked if each.name == query.fleet and each not in shown]
    cards = {each.name: Card(each, fleets[each.name].freshness()) for each in [*shown, *asked]}
    detail, refusal = None, None
    if card := cards.get(query.fleet or next(iter(cards), "")):
        try:
            detail = _read_detail(scheduler, fleets[card.status.name], card, status, query)
        except IncompatibleStore as error:
            # A fleet whose stored layout differs from its code must not hide the other fleets.
            refusal = str(error)
    elif query.fleet:
        refusal = f"There is no fleet named “{query.fleet}”."
    jobs_paging = Paging.of(query.jobs_page, status.jobs.total, JOBS_PER_PAGE)
    return Page(
        query=query,
        status=status,
        ticking=is_ticking(status),
        listener_notes=[note.text for note in listener_notes(status)],
        workers=len(scheduler.workers()),
        cards=[cards[each.name] for each in shown],
        refusal=refusal,
        fleets_paging=paging,
        detail=detail,
        quotas=_quota_rows(status, card.status if card else None),
        more_quotas=len(status.quotas[MOST_QUOTAS:]),
        jobs=_read_jobs(scheduler, jobs_paging),
        jobs_paging=jobs_paging,
    )


def _page_number(text: str) -> int:
    return int(text) if re.fullmatch(r"[0-9]{1,9}", text) else 1


def _trouble_first(fleet: FleetStatus) -> tuple[bool, bool, bool, str]:
    # The order ignores exact figures, so that cards do not swap places at every update.
    is_stopped = fleet.paused is not None or fleet.breaker != "closed"
    needs_attention = is_stopped or bool(fleet.problem) or fleet.has_many_parked
    return not needs_attention, not fleet.overdue_slots, not fleet.failing, fleet.name


def _quota_rows(status: Status, fleet: FleetStatus | None) -> list[QuotaRow]:
    """If they are many, keep the chosen fleet's quotas and those that hold work back."""
    own = [*fleet.quotas, *fleet.waitlist_quotas] if fleet else []
    ranked = sorted(
        status.quotas,
        key=lambda each: (each.name not in own, not (each.limited_by or each.crowded)),
    )
    # They are shown by name, so that rows do not swap places at every update.
    shown = sorted(ranked[:MOST_QUOTAS], key=lambda each: each.name)
    return quota_rows(shown, status, most_keys=MOST_LISTED)


def _read_detail(
    scheduler: Scheduler, fleet: Fleet, card: Card, status: Status, query: Query
) -> Detail:
    causes = fleet.causes()
    draw = query.all_slots or min(card.status.slots, card.status.accounts) <= MOST_SLOTS_UNASKED
    may_list = query.all_slots or card.status.schedules <= MOST_SCHEDULES_UNASKED
    stale = min(MOST_LISTED, card.freshness.stale)
    account = _look_up(fleet, query.account) if query.account else None
    place = None if account is None or isinstance(account, str) else account.waitlisted
    return Detail(
        card=card,
        charts=charts_of(fleet.history()),
        heat_map=heat_map_of(fleet.slots(), card.status, status.now, status.tick) if draw else None,
        schedules=fleet.schedules()[:MOST_SCHEDULES] if card.status.schedules and may_list else [],
        causes=causes[:MOST_CAUSES],
        more_causes=len(causes[MOST_CAUSES:]),
        stale=fleet.stale(stale) if stale else [],
        account=account,
        forecast=scheduler.survey(fleet.name).forecast(place).get(fleet.name) if place else None,
    )


def _look_up(fleet: Fleet, text: str) -> AccountStatus | str:
    if fleet.id_type is int and not re.fullmatch(r"\s*[+-]?[0-9]{1,256}\s*", text):
        return f"The ids of {fleet.name} are whole numbers."
    try:
        return fleet.describe(fleet.id_type(text))
    except AcctschedError as error:
        return str(error)


def _read_jobs(scheduler: Scheduler, paging: Paging) -> list[JobStatus]:
    """One page of jobs. Page 1 starts with failing jobs, which could otherwise be far down."""
    failing = itertools.islice(scheduler.failing_jobs(), MOST_LISTED) if paging.number == 1 else ()
    jobs = [*failing, *scheduler.jobs(paging.offset, JOBS_PER_PAGE)]
    return list({job.name: job for job in jobs}.values())
