"""Quotas, their keys and their waitlists in words, for the command line and the page."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from acctsched.diagnosis.wording import counted, distance, first_few, listed

if TYPE_CHECKING:
    from datetime import datetime

    from acctsched.control.status import Status
    from acctsched.fleets.status.accounts import Forecast, Waitlisted
    from acctsched.fleets.status.models import FleetStatus
    from acctsched.limits.stored import QuotaStatus

LIMIT_WORDS = {"rate": "rate", "cap": "cap", "in_flight": "calls in flight", "hold": "hold"}
_MOST_FLEETS_NAMED = 5


@dataclass(frozen=True)
class QuotaRow:
    """A quota or one of its keys, as the cells of a table. A cell with nothing to say is empty."""

    name: str
    is_key: bool
    rate: str
    cap: str
    in_flight: str
    held_back_by: str
    waiting: str
    set_by: str
    fleets: str


def quota_rows(
    quotas: Iterable[QuotaStatus],
    report: Status,
    *,
    most_keys: int,
    more_keys: Sequence[QuotaStatus] = (),
) -> list[QuotaRow]:
    """Each quota, then up to `most_keys` of its crowded and fixed keys, then its `more_keys`."""
    fleets, keys, rows = fleets_by_bucket(report), keys_by_quota(report), []
    for quota in quotas:
        shown = each_once([*quota.crowded, *keys[quota.name]] if quota.key is None else [])
        del shown[most_keys:]
        shown += (each for each in more_keys if each.name == quota.name)
        rows.append(_row(quota_label(quota.name, quota.key), quota, fleets, report.now))
        for key in each_once(shown):
            rows.append(_row(_key_label(key.key), key, fleets, report.now, is_key=True))
    return rows


def each_once(keys: Iterable[QuotaStatus]) -> list[QuotaStatus]:
    return list({each.bucket: each for each in keys}.values())


def fleets_by_bucket(report: Status) -> dict[str, list[str]]:
    fleets = defaultdict(list)
    for fleet, quotas in report.fleet_quotas.items():
        for quota in quotas:
            fleets[quota.bucket].append(fleet)
    return dict(fleets)


def keys_by_quota(report: Status) -> defaultdict[str, list[QuotaStatus]]:
    """The keys that fleets name in `quota=`."""
    keys = defaultdict(list)
    for key in report.fixed_keys:
        keys[key.name].append(key)
    return keys


def quota_label(name: str, key: str | None) -> str:
    return name if key is None else f"{name}, {_key_label(key)}"


def quota_in_words(quota: QuotaStatus) -> str:
    """A quota's name, any key, and its limits."""
    cap = quota.cap and f"cap {quota.cap}"
    in_flight = f"{quota.in_flight:,} in flight" if quota.in_flight else None
    origin = "set by an operator" if quota.overridden else None
    limits = ", ".join(filter(None, [quota.rate, cap, in_flight, origin]))
    return f"{quota_label(quota.name, quota.key)} ({limits})"


def quotas_named(names: Sequence[str]) -> str:
    return f"quota{'s' * (len(names) > 1)} {listed(names)}"


def waitlist_note(fleet: FleetStatus) -> str | None:
    if not fleet.waitlisted:
        return None
    return (
        f"{fleet.name} has {counted(fleet.waitlisted, 'account')} on the waitlist for"
        f" {quotas_named(fleet.waitlist_quotas)}, each to be called in its turn there."
    )


def place_in_words(place: Waitlisted, forecast: Forecast | None = None) -> str:
    """What an account on a waitlist waits for, and its place there."""
    limit = f"the {LIMIT_WORDS[forecast.limit]} of " if forecast and forecast.limit else ""
    ahead = f"{counted(place.ahead, 'account')} ahead" if place.ahead else "none ahead"
    return f"{limit}quota {quota_label(place.quota, place.key)}, with {ahead} of it"


def turn_in_words(forecast: Forecast | None, now: datetime) -> str:
    """When an account on a waitlist is called."""
    if forecast is None or forecast.at is None:
        return "in its turn on the waitlist"
    if forecast.limit is None or forecast.at <= now:
        return "as soon as its fleet can take it from the waitlist"
    return f"in its turn on the waitlist, in about {distance(forecast.at, now).removeprefix('in ')}"


def _key_label(key: str | None) -> str:
    # Quotes and escapes keep a key from passing for other output, or from failing to encode.
    return f"key {key!r}"


def _row(
    name: str,
    quota: QuotaStatus,
    fleets: Mapping[str, list[str]],
    now: datetime,
    *,
    is_key: bool = False,
) -> QuotaRow:
    waiting = [
        quota.waiting and f"{quota.waiting:,}",
        quota.waiting_for_keys and f"{quota.waiting_for_keys:,} for keys",
    ]
    set_by = "operator" if quota.overridden else "code"
    if quota.key_overrides:
        set_by += f"; {counted(quota.key_overrides, 'key')} by operator"
    return QuotaRow(
        name=name,
        is_key=is_key,
        rate=_use(quota.rate_used, quota.rate),
        cap=_use(quota.cap_used, quota.cap),
        in_flight=_use(quota.running, quota.in_flight and f"{quota.in_flight:,}"),
        held_back_by=_held_back_by(quota, now),
        waiting=" + ".join(each for each in waiting if each),
        set_by=set_by,
        fleets=first_few(fleets.get(quota.bucket, []), _MOST_FLEETS_NAMED),
    )


def _use(used: float, limit: object) -> str:
    return f"{round(used, 2):,.12g} of {limit}" if limit else ""


def _held_back_by(quota: QuotaStatus, now: datetime) -> str:
    if quota.held_until:
        return f"hold, ends {distance(quota.held_until, now)}"
    if quota.limited_by is None:
        return ""
    words = LIMIT_WORDS[quota.limited_by]
    if (
        quota.free_at
        and quota.limited_by != "in_flight"
        and (quota.free_at - now).total_seconds() >= 1
    ):
        return f"{words}, next {distance(quota.free_at, now)}"
    # A rate spaces its calls out, so for a moment after each one it limits even an idle quota.
    is_gap = quota.limited_by == "rate" and 2 * quota.rate_used < quota.windows["rate"].calls
    return "" if is_gap and not quota.waiting else words
