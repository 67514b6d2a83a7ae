"""A wake-up is a refresh task's message. It names no account: the task claims what is oldest.

Scripts decide how many to send (lua/lib/wakeups.lua), and this module sends them.
"""

import functools
import logging
from typing import Any, NamedTuple

from acctsched.errors import AcctschedError
from acctsched.fleets.upkeep import keep_up
from acctsched.runtime.alarms import Alarm
from acctsched.runtime.host import Runtime
from acctsched.runtime.log import log_now
from acctsched.storage.connection import by_name

_BREAKER_LINES = {
    "opened": "The breaker of fleet %r has opened, as nearly all calls fail."
    " Only probes are made now.",
    "closed": "The breaker of fleet %r has closed. Calls are back to normal.",
}


class Wakeups(NamedTuple):
    """The wake-ups that one script has planned for one fleet."""

    fleet: str
    queue: str | None
    timeout: int
    first_ticket: int
    #: One for each message, to show in Flower. None stands for work outside any sweep.
    slots: list[int | None]
    alarm: Alarm | None
    #: Whether any work could start, even if its wake-ups are in transit already.
    has_work: bool
    #: Whether some of that work is accounts whose calls a death has cut short.
    has_reruns: bool = False
    #: "opened" or "closed", if the fleet's breaker has changed and that is yet to be logged.
    breaker_news: str | None = None

    @classmethod
    def load(cls, fleet: str, reply: list[Any]) -> "Wakeups":
        """Read the reply of `plan_wakeups` in lua/lib/wakeups.lua."""
        found = by_name(reply)
        return cls(
            fleet=fleet,
            queue=found.get("queue") or None,
            timeout=found["timeout"],
            first_ticket=found["first_ticket"],
            slots=[None if slot < 0 else slot for slot in found["slots"]],
            alarm=Alarm.load(found.get("alarm")),
            has_work="has_work" in found,
            has_reruns="has_reruns" in found,
            breaker_news=found.get("breaker_news"),
        )


def wake_fleets(runtime: Runtime, names: list[str], *, is_repeat: bool = False) -> list[Wakeups]:
    """Do these fleets' part of a tick, and return what was sent. A fleet may be in it twice."""
    planned, upkeep = _run_ticks(runtime, names, is_repeat=is_repeat)
    send_wakeups(runtime, *(each for each in planned if each.fleet not in upkeep))
    for name, needs in upkeep.items():
        try:
            keep_up(runtime.store, name, needs)
        except AcctschedError as error:
            _log_passed_over(name, error)
    if upkeep:
        # Upkeep may have made more work due.
        planned += _run_ticks(runtime, list(upkeep))[0]
        send_wakeups(runtime, *(each for each in planned if each.fleet in upkeep))
    return planned


def slots_by_fleet(planned: list[Wakeups]) -> dict[str, list[int]]:
    """Return the slots that each fleet has been sent a wake-up for."""
    woken: dict[str, list[int]] = {}
    for wakeups in (each for each in planned if each.slots):
        slots = (*woken.get(wakeups.fleet, ()), *wakeups.slots)
        woken[wakeups.fleet] = list(dict.fromkeys(slot for slot in slots if slot is not None))
    return woken


def _run_ticks(
    runtime: Runtime, names: list[str], *, is_repeat: bool = False
) -> tuple[list[Wakeups], dict[str, list[str]]]:
    """Return the wake-ups that they have planned, and the upkeep that each fleet needs."""
    calls = [
        {"fleet": name, "declared": name in runtime.fleets, "is_repeat": is_repeat}
        for name in names
    ]
    planned, upkeep = [], {}
    for name, reply in zip(names, runtime.store.run_each("fleets/tick", calls), strict=True):
        if isinstance(reply, AcctschedError):
            _log_passed_over(name, reply)
            continue
        found = by_name(reply)
        if found["wakeups"]:
            planned.append(Wakeups.load(name, found["wakeups"]))
        if found["upkeep"]:
            upkeep[name] = found["upkeep"]
    return planned, upkeep


def _log_passed_over(name: str, error: AcctschedError) -> None:
    log_now(logging.ERROR, "Fleet %r was passed over. %s", name, error, fleet=name)


def send_wakeups(runtime: Runtime, *fleets: Wakeups) -> None:
    """Send these fleets' wake-ups and alarms, and log any change of their breakers."""
    for wakeups in fleets:
        _log_breaker(runtime, wakeups)
        runtime.send_alarm(wakeups.alarm)
    if sending := [wakeups for wakeups in fleets if wakeups.slots]:
        runtime.host.send_wakeups(sending)


def send_wakeups_in_background(runtime: Runtime, wakeups: Wakeups) -> None:
    """Send on another thread. While a lease is held, a direct send could outlast it."""
    if wakeups.slots or wakeups.alarm or wakeups.breaker_news:
        runtime.host.send_in_background(functools.partial(send_wakeups, runtime, wakeups))


def _log_breaker(runtime: Runtime, wakeups: Wakeups) -> None:
    if news := wakeups.breaker_news:
        name, message = wakeups.fleet, _BREAKER_LINES[news]
        runtime.throttle.log(("breaker", name, news), logging.WARNING, message, name, fleet=name)
