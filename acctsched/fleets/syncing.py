"""Makes a fleet's membership equal to the user's own list."""

import contextlib
import secrets
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from acctsched.core.durations import Duration
from acctsched.core.lazy_code import check_runnable
from acctsched.core.secrets import describe_error
from acctsched.errors import AcctschedError, InvalidInput, NotFound
from acctsched.fleets.ids import AccountId, check_id_collection
from acctsched.fleets.members.removals import check_removal
from acctsched.fleets.members.sorted_ids import Intake
from acctsched.fleets.members.spool import Spool
from acctsched.fleets.members.sync import differences, lease_sync, note_source
from acctsched.fleets.membership import Membership
from acctsched.runtime.host import FleetCode, Runtime
from acctsched.runtime.lease import kept_lease

Source = TypeVar("Source", bound=Callable[[], Iterable[Any]])
# Declares the job that runs a fleet's source: its fleet, interval, timeout and body.
DeclareSource = Callable[[str, Duration, Duration | None, Callable[[], Any]], None]
# Is given the accounts that the list lacks, before any of them is removed.
OnRemove = Callable[[Iterator[AccountId]], object]


class Changes(int):
    """How many accounts a sync changed."""

    added: int
    removed: int
    kept: int

    def __new__(cls, added: int, removed: int, kept: int) -> "Changes":
        changes = super().__new__(cls, added + removed)
        changes.added, changes.removed, changes.kept = added, removed, kept
        return changes

    def __getnewargs__(self) -> tuple[int, int, int]:  # type: ignore[override]
        return self.added, self.removed, self.kept


class Syncing(Membership):
    def __init__(
        self,
        name: str,
        runtime: Callable[[], Runtime],
        code: FleetCode | None,
        declare_source: DeclareSource | None = None,
    ) -> None:
        super().__init__(name, runtime, code)
        self._declare_source = declare_source
        self._source: Callable[[], Iterable[Any]] | None = None

    def sync(
        self,
        ids: Iterable[AccountId],
        force: bool = False,
        *,
        dry_run: bool = False,
        on_remove: OnRemove | None = None,
    ) -> Changes:
        """Make membership equal to `ids`, in any order. Nothing changes until all are read."""
        check_id_collection(ids)
        return self._sync(lambda: ids, force, dry_run, on_remove)

    def source(
        self, every: Duration = "1h", *, timeout: Duration | None = None
    ) -> Callable[[Source], Source]:
        """Sync with what the function returns: `every` so often, and at once in an empty Redis."""

        def declare(function: Source) -> Source:
            if self._declare_source is None or self._source:
                raise InvalidInput(f"Fleet {self.name!r} takes one source, beside its handler.")
            subject = f"The source of fleet {self.name!r}"
            check_runnable(function, subject, may_await=False, may_yield=True)
            self._declare_source(self.name, every, timeout, self._run_source)
            self._source = function
            return function

        return declare

    def sync_from_source(
        self, force: bool = False, *, dry_run: bool = False, on_remove: OnRemove | None = None
    ) -> Changes:
        """Run the fleet's source now, in this process."""
        if self._source is None:
            raise NotFound(
                f"No source of fleet {self.name!r} is declared here. Give the ids, or import the"
                " module that declares it (on the command line: -I MODULE)."
            )
        changes = self._sync(self._source, force, dry_run, on_remove)
        if not dry_run:
            note_source(self._stored(), error=None)
        return changes

    def _run_source(self) -> dict[str, int]:
        try:
            return vars(self.sync_from_source())
        except BaseException as error:
            with contextlib.suppress(AcctschedError):
                note_source(self._stored(), error=describe_error(error))
            raise

    def _sync(
        self,
        read: Callable[[], Iterable[Any]],
        force: bool,
        dry_run: bool,
        on_remove: OnRemove | None,
    ) -> Changes:
        # The lease comes before the read, so that no later add is undone by what the read missed.
        with (
            contextlib.nullcontext("") if dry_run else self._sync_lease() as holder,
            Spool() as new,
            Spool() as gone,
        ):
            check_id_collection(ids := read())
            with Intake(stored := self._stored(), ids) as intake:
                if isinstance(intake.error, InvalidInput):
                    raise InvalidInput(f"{intake.error} Nothing was changed.")
                if intake.error:
                    raise intake.error
                members = len(self)
                for slot, to_add, to_remove in differences(stored, intake.blocks()):
                    new.put(to_add, slot)
                    gone.put(to_remove, slot)
                self._warn_of_twins(intake, lambda: self._ids_in(gone.blocks()))
            if not force:
                # Those added meanwhile are missing from the list too, but will stay.
                staying = self._stored().count_touched(gone.blocks())
                check_removal(gone.count - staying, members - staying, self.name, "sync")
            if on_remove:
                on_remove(self._ids_in(gone.blocks()))
            added, removed = new.count, gone.count
            if not dry_run:
                added = self._apply(stored, new.blocks(), removing=False, sync=holder)
                removed = self._apply(stored, gone.blocks(), removing=True, sync=holder)
                self._warn_if_uneven(added)
        return Changes(added, removed, max(0, members - removed))

    @contextlib.contextmanager
    def _sync_lease(self) -> Iterator[str]:
        stored, holder = self._stored(create=True), secrets.token_hex(8)
        if not lease_sync(stored, holder, "begin"):
            raise AcctschedError(
                f"Another sync of fleet {self.name!r} is running. Try again after it."
            )
        try:
            with kept_lease(stored.store.lease, lambda: lease_sync(stored, holder, "renew")):
                yield holder
        finally:
            with contextlib.suppress(AcctschedError):  # the lease then runs out
                lease_sync(stored, holder, "end")
