"""`refresh --all`, which asks for a call of every account and may follow its progress."""

from __future__ import annotations

import contextlib
import sys
import time
from typing import TYPE_CHECKING

from acctsched.cli.output import print_json, progress_bar, say, say_each, warn
from acctsched.diagnosis.health import workers_of
from acctsched.diagnosis.notes import FLEET_WAITS, SILENT_TICKS
from acctsched.diagnosis.overview import Diagnosis
from acctsched.diagnosis.wording import counted, span

if TYPE_CHECKING:
    from acctsched import Fleet, Scheduler
    from acctsched.fleets.status.models import FleetStatus

POLL_SECONDS = 0.5


def refresh_all(scheduler: Scheduler, fleet: Fleet, wait: bool | None, as_json: bool) -> None:
    """Ask for the refresh. If `wait` is None, its progress is followed only on a terminal."""
    fleet.refresh_all()
    asked, stopped = fleet.status(), None
    requested = asked.accounts - asked.parked
    if not as_json:
        say(f"Asked for a refresh of {counted(requested, 'account')} in {fleet.name}.")
    if wait or (wait is None and sys.stderr.isatty() and not as_json):
        stopped = "Interrupted."
        with contextlib.suppress(KeyboardInterrupt):
            stopped = _follow(scheduler, fleet, asked.accounts)
    status = fleet.status()
    notes = Diagnosis(scheduler).texts_on([fleet.name])
    if as_json:
        facts = {"requested": requested, "refresh_all": status.refresh_all, "stopped": stopped}
        print_json({"fleet": fleet.name, **facts, "notes": notes})
    else:
        say_each([_outcome(status, stopped), *notes])
    if wait and stopped:
        raise SystemExit(1)


def _follow(scheduler: Scheduler, fleet: Fleet, accounts: int) -> str | None:
    """Show progress until the end. Return the reason if it gives up before that."""
    patience = SILENT_TICKS * scheduler.settings.tick + scheduler.settings.lease
    last_signs, moved, has_warned = None, scheduler.now, False
    with progress_bar("Refreshing", accounts) as show:
        while (progress := (status := fleet.status()).refresh_all) and not progress.ended:
            show(progress.done)
            if reason := _obstacle(scheduler, status):
                return reason
            if status.waits_for and not has_warned:
                warn(f"{FLEET_WAITS[status.waits_for]} Regular work goes first.")
                has_warned = True
            # A stuck call's lease is renewed for ever, so `last_progress` then proves nothing.
            tended = None if status.stuck else status.last_progress
            if (signs := (progress.done, status.refreshed, status.failed, tended)) != last_signs:
                last_signs, moved = signs, scheduler.now
            elif scheduler.now - moved > patience:
                return f"No call has ended for {span(patience)}. `acctsched health` says more."
            time.sleep(POLL_SECONDS)
    return None if progress else "The fleet has been deleted."


def _obstacle(scheduler: Scheduler, status: FleetStatus) -> str | None:
    if status.waits_for in ("pause", "retry_after"):
        return FLEET_WAITS[status.waits_for]
    if status.breaker == "open":
        return FLEET_WAITS["breaker"]
    if not workers_of(status, scheduler.workers()):
        return f"No worker on queue {status.queue} has its handler."
    return None


def _outcome(status: FleetStatus, stopped: str | None) -> str:
    progress = status.refresh_all
    if progress and progress.ended:
        failing = f" {status.failing:,} failing; see `acctsched errors`." if status.failing else ""
        return f"Done in {span(progress.ended - progress.began)}.{failing}"
    if stopped:
        return f"Stopped waiting. {stopped} The request stands, and `acctsched status` follows it."
    return "It runs behind the regular work, and `acctsched status` shows its progress."
