"""Pages of the job table, by state and by name."""

import functools
from collections.abc import Iterator
from typing import Any, Literal

from acctsched.core.listing import Listing, Query, Stretch, out_of_date
from acctsched.jobs import table
from acctsched.jobs.status import JobStatus, statuses_of
from acctsched.runtime.host import Runtime
from acctsched.storage import walks
from acctsched.storage.schema import JOB_KEYS

ListedJobState = Literal["failing", "running", "paused", "pending", "done"]

# For each state, this is a Redis key that has the name of every job in that state, among others.
_KEY_OF_STATE = {"failing": "failing", "running": "open", "paused": "states"}
# These number the parts of a list. A short list has only the first. A long one has the jobs that
# no sorted set has, and then a part for each sorted set that it scans.
_BY_NAME, _UNINDEXED, _INDEXED = 1, 2, 3


class JobList:
    """Up to a few thousand jobs are listed by name.

    Redis keeps no such order, so more are listed as its scan finds them.
    """

    def __init__(
        self,
        runtime: Runtime,
        state: ListedJobState | None,
        query: Query,
        unsaved: list[table.StoredJob],
    ) -> None:
        self._runtime, self._store, self._state, self._query = runtime, runtime.store, state, query
        self._unsaved = {job.name: job for job in unsaved}

    def page(self, text: str) -> Listing[JobStatus]:
        total, state = None, self._state
        if state in (None, "failing") and not self._query.needle:
            counts = table.count_jobs(self._store)
            total = counts["failing"] if state else counts["total"] + len(self._unsaved)
        names = [
            name for name in dict.fromkeys([text, text.strip()]) if name and name.isprintable()
        ]
        exact = next((job.name for job in self._read(names)), None)
        with self._store.translate_errors():
            return self._query.page(self._stretches(), self._load, exact=exact, total=total)

    def _stretches(self) -> Iterator[Stretch]:
        client, start, is_failing = self._store.client, self._query.start, self._state == "failing"
        names_key = self._store.root + JOB_KEYS[_KEY_OF_STATE.get(self._state or "", "table")]
        size = client.zcard(names_key) if is_failing else client.hlen(names_key)
        unindexed = set(table.abandoned_names(self._store) if is_failing else self._unsaved)
        if start.part == _BY_NAME or (start.part < _BY_NAME and size <= walks.FEW):
            # A list keeps the order that it began with, unless it has grown far too long for that.
            if size > 4 * walks.FEW:
                raise out_of_date()
            names: Any = client.zrange(names_key, 0, -1) if is_failing else client.hkeys(names_key)
            yield from walks.walk_names({*names, *unindexed}, _BY_NAME, start, self._sieve)
            return

        def sieve(kind: str, members: list[str]) -> list[str | None]:
            names = self._sieve(table.names_in_due(members) if kind == "due" else members)
            return [None if name in unindexed else name for name in names] if unindexed else names

        yield from walks.walk_names(unindexed, _UNINDEXED, start, self._sieve)
        kinds = {"failing": ["failing"], "done": ["ended"]}.get(self._state or "", ["due", "ended"])
        for part, kind in enumerate(kinds, _INDEXED):
            key = self._store.root + JOB_KEYS[kind]
            yield from walks.scan_sorted_set(
                self._store, key, part, start, functools.partial(sieve, kind)
            )

    def _sieve(self, names: list[str]) -> list[str | None]:
        """Replace with None each name that cannot be listed, so that its job need not be read."""
        needle = self._query.needle
        wanted = [name for name in names if needle in name.casefold()]
        if wanted and self._state in ("running", "paused"):
            values = self._store.client.hmget(
                self._store.root + JOB_KEYS[_KEY_OF_STATE[self._state]], wanted
            )
            mark = '"paused"' if self._state == "paused" else ""
            rows = zip(wanted, values, strict=True)
            wanted = [name for name, value in rows if value and mark in str(value)]
        passed = set(wanted)
        return [name if name in passed else None for name in names]

    def _read(self, names: list[str]) -> list[table.StoredJob]:
        stored = {job.name: job for job in table.read_jobs(self._store, names)} if names else {}
        return [job for name in names if (job := stored.get(name) or self._unsaved.get(name))]

    def _load(self, names: list[str]) -> dict[str, JobStatus]:
        statuses = statuses_of(self._read(names), self._runtime)
        return {job.name: job for job in statuses if self._belongs(job)}

    def _belongs(self, job: JobStatus) -> bool:
        return bool(job.error) if self._state == "failing" else self._state in (None, job.state)
