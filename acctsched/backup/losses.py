"""What an export would lose by overwriting a file, which may be the last good backup."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from acctsched.backup.comparing import Difference, compare_fleets, count_still_stored
from acctsched.backup.file import Line, check_backup, read_backup
from acctsched.errors import InvalidInput
from acctsched.fleets.members.removals import is_large_removal
from acctsched.jobs.definition import load_timing
from acctsched.jobs.table import UNNAMED_TABLE, job_table_ids
from acctsched.storage.connection import Connection

_FORCE = "use another name, or overwrite it with --force (in Python, the force argument)"
_MOST_NAMED = 5


@dataclass
class _FleetSummary:
    created: int
    moved_away: int = 0
    refreshed: int = 0
    accounts: int = 0
    succeeded: int = 0
    # Each record, park and cursor counts, so this may exceed the accounts.
    histories: int = 0


@dataclass
class _Summary:
    """What a backup's lines add up to."""

    now: int
    fleets: dict[str, _FleetSummary] = field(default_factory=dict)
    jobs: set[str] = field(default_factory=set)
    # Time alone does not end these jobs, so they go only by being cancelled or lost.
    lasting_jobs: set[str] = field(default_factory=set)
    jobs_with_history: set[str] = field(default_factory=set)

    def count(self, lines: Iterable[Line]) -> Iterator[Line]:
        fleet = _FleetSummary(0)
        for line in lines:
            if line["kind"] == "fleet":
                state = (
                    line["state"].get(name, 0) for name in ("created", "moved_away", "refreshed")
                )
                fleet = self.fleets[line["name"]] = _FleetSummary(*map(int, state))
            elif line["kind"] == "accounts":
                fleet.accounts += len(line["ids"])
                fleet.succeeded += 0 if line["last_success"] is None else len(line["ids"])
            elif line["kind"] == "histories":
                fleet.histories += len(line["accounts"])
            elif line["kind"] == "job":
                self._count_job(line)
            yield line

    def _count_job(self, line: Line) -> None:
        self.jobs.add(name := line["name"])
        if line["state"]:
            self.jobs_with_history.add(name)
        if line["pending"] and not line["declared"] and _lasts(line, self.now):
            self.lasting_jobs.add(name)


def unless_much_is_lost(store: Connection, path: Path, lines: Iterator[Line]) -> Iterator[Line]:
    """Pass an export's lines on, and raise before their end if they should not replace `path`."""
    if not os.path.isfile(path) or not path.stat().st_size:
        yield from lines
        return
    try:
        table = check_backup(path).get("job_table", UNNAMED_TABLE)
    except InvalidInput as error:
        raise InvalidInput(f"{error} It was left as it is: {_FORCE}.") from None
    now, _, lost_at = store.read_clock()
    old, new = _Summary(now), _Summary(now)
    with contextlib.ExitStack() as spools:
        differences = compare_fleets(store, old.count(read_backup(path)), spools)
        yield from new.count(lines)
        losses = [
            *_fleet_losses(store, old, new, differences),
            *_job_losses(old, new, is_same_table=table in (None, *job_table_ids(store))),
        ]
    if not losses:
        return
    if not (new.jobs or any(fleet.accounts for fleet in new.fleets.values())):
        cause = "Redis is empty. "
    else:
        has_lost_data = lost_at is not None and path.stat().st_mtime * 1000 < lost_at
        cause = "Redis has lost its data. " if has_lost_data else ""
    more = f"; and {len(losses) - _MOST_NAMED:,} more" if len(losses) > _MOST_NAMED else ""
    raise InvalidInput(
        f"{cause}{path} may be the last good backup, and this export would lose"
        f" {'; '.join(losses[:_MOST_NAMED])}{more}. Restore it, {_FORCE}."
    )


def _fleet_losses(
    store: Connection, old: _Summary, new: _Summary, differences: dict[str, Difference]
) -> Iterator[str]:
    """Describe each fleet's loss of accounts or history, unless it is an ordinary turnover."""
    for name, was in old.fleets.items():
        now, missing = new.fleets.get(name), differences[name].only_in_backup
        # A fleet that is younger than the file's has lost all history, whatever refilled it since.
        is_remade = now is not None and now.created > was.created
        # The count of refreshes falls only if Redis has gone back to before the file.
        is_reverted = is_remade or (now is not None and now.refreshed < was.refreshed)
        lost = missing.count
        if is_remade or now is None:
            forgotten = min(max(was.succeeded, was.histories), was.accounts - lost)
        else:
            moved = max(0, now.moved_away - was.moved_away)
            if is_reverted or is_large_removal(lost, was.accounts):
                # Accounts may have been moved out and back, so the moves alone prove nothing.
                lost -= count_still_stored(store, differences[name], most=min(lost, moved))
            forgotten = max(0, was.succeeded - lost - moved - now.succeeded)
        total, of_fleet = lost + forgotten, f"of the {was.accounts:,} accounts of fleet {name!r}"
        if total and (is_reverted or is_large_removal(total, was.accounts)):
            yield from [f"{lost:,} {of_fleet}"] if lost else ()
            yield from [f"the history of {forgotten:,} {of_fleet}"] if forgotten else ()


def _job_losses(old: _Summary, new: _Summary, *, is_same_table: bool) -> Iterator[str]:
    """Describe any loss of jobs. Within one job table, only that of many counts."""
    of_jobs = f"of its {len(old.jobs):,} jobs"
    if is_same_table:
        lost = len(old.lasting_jobs - new.jobs)
        # Reminders and the like are cancelled much more often than accounts leave.
        if lost > max(10, len(old.lasting_jobs) / 2):
            yield f"{lost:,} of its {len(old.lasting_jobs):,} jobs with a turn to come"
        return
    if lost := len(old.jobs - new.jobs):
        yield f"{lost:,} {of_jobs}"
    if forgotten := len(old.jobs_with_history & new.jobs):
        yield f"the history of {forgotten:,} {of_jobs}"


def _lasts(job: Line, now: int) -> bool:
    """Whether a job in the old backup should still have a turn to come."""
    if job.get("next_turn", now + 1) > now:
        return True
    try:
        timing = load_timing(job["timing"])
    except Exception:
        return False
    return timing.repeats and not (timing.until or timing.max_runs)
