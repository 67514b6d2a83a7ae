"""Looks up stored fleets, and reads their layouts."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple, cast

from acctsched.fleets.declaring import layout_of
from acctsched.fleets.definition import FleetDefinition
from acctsched.fleets.ids import AccountId, IdType
from acctsched.fleets.members import pages
from acctsched.fleets.members.pages import Fence
from acctsched.fleets.slots import Placement, place
from acctsched.storage.connection import Connection, optional_int, to_dict


class SlotState(NamedTuple):
    sweep: int
    began: int | None
    # When its last finished sweep began.
    shared: int | None
    turn: int
    is_open: bool
    open_turn: int


@dataclass(frozen=True)
class StoredFleet:
    """A fleet as it was when it was looked up. Its `space` names the keys of its accounts."""

    store: Connection
    name: str
    fields: dict[str, str]

    @property
    def is_saved(self) -> bool:
        return "space" in self.fields

    @property
    def id_type(self) -> IdType:
        return int if self.fields["ids"] == "int" else str

    @property
    def slots(self) -> int:
        return int(self.fields["slots"])

    @property
    def placement(self) -> Placement:
        return cast(Placement, self.fields["placement"])

    @property
    def copy_name(self) -> str:
        """Of the hidden fleet that a new layout is built in. No user's name is unprintable."""
        return f"\x01{self.name}"

    def number(self, field: str) -> int:
        return int(self.fields.get(field, 0))

    def instant(self, field: str) -> int | None:
        return optional_int(self.fields.get(field))

    def run(self, script: str, /, *bulk: str | int, **named: Any) -> Any:
        return self.store.run(script, *bulk, fleet=self.name, space=self.fields["space"], **named)

    def redis_key(self, kind: str) -> str:
        return f"{self.store.root}{self.fields['space']}:{kind}"

    @property
    def cursors_key(self) -> str:
        return f"{self.store.root}cursors:{self.name}"

    def members(self, kind: str) -> set[str]:
        """Of one of its sorted sets."""
        with self.store.clear_errors():
            return {member for member, _ in self.store.client.zscan_iter(self.redis_key(kind))}

    def pages(self) -> Iterator[tuple[Fence, str]]:
        """In key order. An account that is a member throughout comes exactly once."""
        after = ""
        while True:
            members, texts = self.run("fleets/read_pages", after=after)
            if not members:
                return
            fences = list(map(Fence.load, members))
            # An edit since the last read may have joined what was read to what was not.
            if after and pages.slot_of_key(after) == pages.slot_of_key(fences[0].last_key):
                texts[0] = pages.text_after(texts[0], after[pages.PREFIX_LENGTH :])
            yield from zip(fences, texts, strict=True)
            after = fences[-1].last_key

    def count_touched(self, blocks: Iterable[tuple[int, list[str]]]) -> int:
        """How many of these tokens were added or removed since the sync in progress began."""
        client, key = self.store.client, f"{self.store.root}touched:{self.name}"
        with self.store.clear_errors():
            if not client.exists(key):
                return 0
            return sum(sum(map(int, client.smismember(key, tokens))) for _, tokens in blocks)

    def write_slots(self, turns: dict[int, int], shared: dict[int, int]) -> None:
        rows = (
            [slot, turn, *([shared[slot]] if slot in shared else [])]
            for slot, turn in turns.items()
        )
        while some := list(islice(rows, 500)):
            self.run("fleets/write_slots", slots=some)

    def key_of(self, account_id: AccountId) -> str:
        slot = place(account_id, self.slots, self.placement)
        return pages.slot_prefix(slot) + pages.to_tokens([account_id], self.id_type)[0]

    def ids_of(self, keys: Iterable[str]) -> list[AccountId]:
        return pages.to_ids([key[pages.PREFIX_LENGTH :] for key in keys], self.id_type)

    def slot_sizes(self) -> dict[int, int]:
        if not self.is_saved:
            return {}
        with self.store.clear_errors():
            sizes = self.store.client.hscan_iter(self.redis_key("sizes"), count=1000)
            return dict(sorted((int(slot), int(size)) for slot, size in sizes))

    def slot_states(self, slots: Iterable[int]) -> list[SlotState]:
        states: list[SlotState] = []
        remaining = iter(slots)
        while some := list(islice(remaining, 500)):
            states += map(SlotState._make, self.run("fleets/read_slots", slots=some))
        return states

    def pause(self, *, reason: str | None, ends: int | None = None) -> None:
        self.store.run("fleets/pause", fleet=self.name, reason=reason, ends=ends)

    def delete(self) -> None:
        self.store.run("fleets/delete", fleet=self.name)


def find_fleet(store: Connection, name: str) -> StoredFleet | None:
    fields = to_dict(store.run("fleets/read", fleet=name))
    return StoredFleet(store, name, fields) if fields else None


def fleet_names(store: Connection) -> list[str]:
    return sorted(store.run("fleets/read_names"))


def unsaved_fleet(store: Connection, definition: FleetDefinition) -> StoredFleet:
    """What the fleet would be once stored, so that reading it need not write."""
    return StoredFleet(store, definition.name, layout_of(definition, store.tick))
