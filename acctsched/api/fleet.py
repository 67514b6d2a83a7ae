"""A fleet: a named set of account ids with one handler and a period."""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import Any, NoReturn

from acctsched.api.status import AccountStatus, FleetStatus, SlotStatus
from acctsched.engine.account import Account
from acctsched.engine.runtime import FleetCode, Runtime, logger
from acctsched.errors import IncompatibleStore, InvalidInput, NotFound
from acctsched.rules.balance import Balance
from acctsched.rules.durations import instant_ms, to_datetime
from acctsched.rules.ids import AccountId, IdType, check_id, check_id_collection
from acctsched.rules.secrets import safe_text
from acctsched.store import accounts
from acctsched.store.connection import FleetChanged
from acctsched.store.fleets import Counts, StoredFleet, declare_fleet, find_fleet, unsaved_fleet
from acctsched.store.intake import Intake
from acctsched.store.membership import edit_members, member_ids

# Fewer ids say nothing about balance, and adding one must not read every slot.
_BALANCE_CHECK_FROM = 50

# Told how many ids have been applied so far.
Progress = Callable[[int], None]


class Fleet:
    """Made by `scheduler.fleet`, or by `scheduler.get_fleet` for one that is only stored."""

    def __init__(self, name: str, runtime: Callable[[], Runtime], code: FleetCode | None) -> None:
        self.name = name
        self._runtime = runtime
        self._code = code
        self._id_type = code.definition.ids if code else None

    def __repr__(self) -> str:
        return f"<Fleet {self.name!r}>"

    def __call__(self, account: Account) -> Any:
        """Call the handler, as if it were not decorated."""
        if self._code is None:
            raise NotFound(f"The handler of fleet {self.name!r} is not in this process. Import it.")
        return self._code.handler(account)

    @property
    def id_type(self) -> IdType:
        self._id_type = self._id_type or self._stored().id_type
        return self._id_type

    def check_id(self, account_id: Any) -> AccountId:
        return check_id(account_id, self.id_type)

    def add(
        self, ids: Iterable[AccountId], *, dry_run: bool = False, progress: Progress | None = None
    ) -> int:
        """Add accounts, and return how many were new. Each waits for its slot."""
        added = self._edit(ids, progress, removing=False, dry_run=dry_run)
        if added >= _BALANCE_CHECK_FROM and not dry_run:
            self._warn_if_uneven()
        return added

    def remove(
        self, ids: Iterable[AccountId], *, dry_run: bool = False, progress: Progress | None = None
    ) -> int:
        """Remove accounts with their history, and return how many were members."""
        return self._edit(ids, progress, removing=True, dry_run=dry_run)

    def __len__(self) -> int:
        return self._stored().number("accounts")

    def __bool__(self) -> bool:
        # Without this, `if fleet:` would ask Redis for the length.
        return True

    def __contains__(self, account_id: object) -> bool:
        return self._find_account(account_id) is not None

    def __iter__(self) -> Iterator[AccountId]:
        stored = self._stored()
        return member_ids(stored) if stored.is_saved else iter(())

    def describe(self, account_id: AccountId) -> AccountStatus:
        return self._find_account(account_id) or self._not_a_member(account_id)

    def errors(self) -> Iterator[AccountStatus]:
        """The accounts whose latest call failed."""
        stored = self._stored()
        if stored.is_saved:
            yield from (
                AccountStatus.of(stored, each) for each in accounts.failing_accounts(stored)
            )

    def status(self) -> FleetStatus:
        # As stored, so that code at odds with it is reported rather than refused.
        stored = find_fleet(self._runtime().store, self.name) or self._stored()
        if stored.is_saved:
            return FleetStatus.of(stored, stored.counts())
        now = stored.store.now()
        return FleetStatus.of(stored, Counts(now, 0, 0, 0, 0, now // stored.store.tick))

    def balance(self) -> Balance:
        stored = self._stored()
        return Balance.of(stored.slot_sizes().values(), stored.slots)

    def slots(self) -> list[SlotStatus]:
        """The slots that hold any account."""
        stored = self._stored()
        sizes, tick = stored.slot_sizes(), stored.store.tick
        return [
            SlotStatus(
                slot, sizes[slot], to_datetime(swept), to_datetime(turn * tick), bool(sweeping)
            )
            for slot, (swept, turn, sweeping) in zip(sizes, stored.slot_states(sizes), strict=True)
        ]

    def refresh_now(self, account_id: AccountId) -> None:
        """Refresh an account at once, without moving its regular turn. Repeats are merged."""
        stored = self._stored(create=True)
        wakeups = accounts.ask_refresh(stored, key=stored.key_of(self.check_id(account_id)))
        self._runtime().wake(wakeups or self._not_a_member(account_id))

    def park(self, account_id: AccountId, reason: str = "Parked by an operator.") -> None:
        """Leave an account out of every refresh until `unpark`."""
        self._set_parked(account_id, safe_text(str(reason)))

    def unpark(self, account_id: AccountId) -> None:
        self._set_parked(account_id, None)

    def pause(
        self, reason: str = "Paused by an operator.", *, until: datetime | None = None
    ) -> None:
        """Start no call until `resume`, or `until`. Missed slots are then caught up."""
        ends = None if until is None else instant_ms(until, "until")
        self._stored(create=True).pause(reason=safe_text(str(reason)), ends=ends)

    def resume(self) -> None:
        self._stored(create=True).pause(reason=None)

    def delete(self) -> None:
        """Forget the fleet and all its accounts. If code still declares it, it comes back empty."""
        if stored := find_fleet(self._runtime().store, self.name):
            stored.delete()

    def _stored(self, *, create: bool = False) -> StoredFleet:
        store, code = self._runtime().store, self._code
        stored = find_fleet(store, self.name)
        if code is None:
            if stored is None:
                raise NotFound(f"Fleet {self.name!r} is no longer stored.")
            return stored
        if stored is None and create:
            declare_fleet(store, code.definition, overwrite=False)
            return self._stored()
        if stored and stored.id_type is not code.definition.ids:
            raise IncompatibleStore(
                f"Fleet {self.name!r} is stored with ids={stored.id_type.__name__}, but declared"
                f" with ids={code.definition.ids.__name__}. Change that back, or use a new name."
            )
        return stored or unsaved_fleet(store, code.definition)

    def _edit(
        self, ids: Iterable[AccountId], progress: Progress | None, *, removing: bool, dry_run: bool
    ) -> int:
        check_id_collection(ids)
        stored, done, changed = self._stored(), 0, 0
        with Intake(stored, ids) as intake:
            if intake.count and not (stored.is_saved or removing or dry_run):
                stored = self._save(stored)
            for covered, count in edit_members(
                stored, intake.blocks(), removing=removing, dry_run=dry_run
            ):
                done, changed = done + covered, changed + count
                if progress:
                    progress(done)
        if isinstance(intake.error, InvalidInput) and not dry_run:
            raise InvalidInput(
                f"{intake.error} {changed} {'was' if changed == 1 else 'were'}"
                f" {'removed' if removing else 'added'} before it; running this again is safe."
            )
        if intake.error:
            raise intake.error
        return changed

    def _save(self, unsaved: StoredFleet) -> StoredFleet:
        stored = self._stored(create=True)
        if (stored.slots, stored.placement) != (unsaved.slots, unsaved.placement):
            raise FleetChanged(f"Fleet {self.name!r} was declared otherwise meanwhile. Try again.")
        return stored

    def _warn_if_uneven(self) -> None:
        if self._stored().placement == "modulo" and (balance := self.balance()).uneven:
            logger.warning(
                "The ids of fleet %r are uneven: they fill %d of its %d slots, and the fullest"
                ' holds %d of %d accounts. Declare it with placement="hash" to spread them.',
                *(self.name, balance.filled, balance.slots, balance.largest, balance.accounts),
            )

    def _find_account(self, account_id: object) -> AccountStatus | None:
        stored = self._stored()
        key = stored.key_of(self.check_id(account_id))
        found = accounts.read_accounts(stored, [key]) if stored.is_saved else []
        return AccountStatus.of(stored, found[0]) if found else None

    def _set_parked(self, account_id: AccountId, reason: str | None) -> None:
        stored = self._stored(create=True)
        key = stored.key_of(self.check_id(account_id))
        if not accounts.park_account(stored, key=key, reason=reason):
            self._not_a_member(account_id)

    def _not_a_member(self, account_id: AccountId) -> NoReturn:
        raise NotFound(f"Account {account_id!r} is not in fleet {self.name!r}. Add it first.")
