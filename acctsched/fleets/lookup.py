"""Finds a fleet in Redis for each call of its API, as a copy may replace it at any time."""

import contextlib
import functools
import time
from collections.abc import Callable
from typing import TypeVar

from acctsched.errors import IncompatibleStore, NotFound, StoreUnavailable
from acctsched.fleets.definition import FleetDefinition
from acctsched.fleets.ids import IdType
from acctsched.fleets.stored import StoredFleet, declare_fleet, find_fleet, unsaved_fleet
from acctsched.runtime.host import Runtime
from acctsched.storage.connection import FleetChanged

# An edit waits this long for a copy. A small edit gives up sooner, as a web request may be waiting.
_SHORT_WAIT, _LONG_WAIT = 10.0, 600.0
_FEW_ACCOUNTS = 1000

Result = TypeVar("Result")


class FleetLookup:
    """Gives calls a fleet's current layout. `definition` is None if it is not declared here."""

    def __init__(
        self, name: str, runtime: Callable[[], Runtime], definition: FleetDefinition | None
    ) -> None:
        self.name, self._runtime, self._definition = name, runtime, definition
        self._last: StoredFleet | None = None

    @functools.cached_property
    def id_type(self) -> IdType:
        """The type of the fleet's ids, by its code or else as it was first found stored."""
        return self._definition.ids if self._definition else self.stored().id_type

    def stored(self, *, create: bool = False) -> StoredFleet:
        """Read it afresh. A declared fleet that Redis lacks is stored only with `create`."""
        store, definition = self._runtime().store, self._definition
        stored = find_fleet(store, self.name)
        if definition is None:
            if stored is None:
                raise NotFound(f"Fleet {self.name!r} is no longer stored.")
            if vars(self).setdefault("id_type", stored.id_type) is not stored.id_type:
                raise IncompatibleStore(
                    f"Fleet {self.name!r} has been made again, with ids={stored.id_type.__name__}."
                    " Get it again with `get_fleet`."
                )
            return stored
        if stored is None and create:
            declare_fleet(store, definition, overwrite=False)
            return self.stored()
        if stored and stored.id_type is not definition.ids:
            raise IncompatibleStore(
                f"Fleet {self.name!r} is stored with ids={stored.id_type.__name__}, but declared"
                f" with ids={definition.ids.__name__}. Change that back, or use a new name."
            )
        return stored or unsaved_fleet(store, definition)

    def on_last_layout(self, action: Callable[[StoredFleet], Result]) -> Result | None:
        """Like `on_layout`, but try the layout of the last call first, which saves a request.

        Return None if the fleet is not stored. `action` must run a script, which refuses if the
        layout has changed. The counts and state of the fleet that it gets may be out of date.
        """
        if (last := self._last) and last.store is self._runtime().store:
            with contextlib.suppress(FleetChanged):
                return action(last)

        def remember_and_act(stored: StoredFleet) -> Result | None:
            self._last = stored if stored.is_saved else None
            return action(stored) if stored.is_saved else None

        return self.on_layout(remember_and_act)

    def on_layout(
        self,
        action: Callable[[StoredFleet], Result],
        *,
        create: bool = False,
        accounts: float = 1,
        just_read: StoredFleet | None = None,
    ) -> Result:
        """Run `action` on the stored fleet, and again if a copy gets in its way.

        The more `accounts` it edits, the longer it may wait for the copy.
        """
        patience = _SHORT_WAIT if accounts <= _FEW_ACCOUNTS else _LONG_WAIT
        deadline = None
        while True:
            try:
                return action(just_read or self.stored(create=create))
            except FleetChanged:
                just_read = None
                deadline = deadline or time.monotonic() + patience
                if time.monotonic() > deadline:
                    raise StoreUnavailable(
                        f"Fleet {self.name!r} has taken no edit for {patience:g} s, as it is being"
                        " copied to a new period or restored. Running this again is safe."
                    ) from None
                time.sleep(0.05)
