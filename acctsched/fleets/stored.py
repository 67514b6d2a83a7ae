"""A fleet as Redis has it: looking it up, reading its layout, and storing its definition."""

import contextlib
import functools
import json
import secrets
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from acctsched.core.chunks import in_chunks
from acctsched.errors import InvalidInput
from acctsched.fleets.definition import FleetDefinition
from acctsched.fleets.ids import AccountId, IdType
from acctsched.fleets.members import pages
from acctsched.fleets.members.pages import PageIndexEntry
from acctsched.fleets.schedules import SLOTS_PER_SCHEDULE, Schedule, load_schedule
from acctsched.fleets.slots import Placement, place, place_all
from acctsched.storage.connection import Connection, by_name
from acctsched.storage.schema import FLEET_FIELDS, NAMESPACE_KEYS, HashFields, root_key


class SlotState(NamedTuple):
    """A slot's sweeps and turns, as lua/read_slots.lua gives them. Turns are steps."""

    # This many sweeps have opened, and the latest at `began`.
    sweep: int
    began: int | None
    # This is when its last finished sweep began: the `last_success` of its regular accounts.
    shared: int | None
    turn: int
    is_open: bool
    open_turn: int


@dataclass(frozen=True)
class StoredFleet:
    """A fleet's hash as it was when it was looked up."""

    store: Connection
    name: str
    fields: HashFields

    @classmethod
    def of(cls, store: Connection, name: str, fields: Mapping[str, str]) -> "StoredFleet":
        """Make one from the fields of its hash."""
        return cls(store, name, HashFields(FLEET_FIELDS, fields))

    @property
    def is_saved(self) -> bool:
        """Whether Redis has the fleet. If not, its fields are only the layout in its code."""
        return "space" in self.fields

    @property
    def namespace(self) -> str:
        """The random part of its accounts' Redis keys, which a copy replaces."""
        return self.fields["space"]

    @property
    def id_type(self) -> IdType:
        """The type of its stored ids."""
        return int if self.fields["ids"] == "int" else str

    @property
    def slots(self) -> int:
        """How many slots its own schedule has."""
        return int(self.fields["slots"])

    @property
    def placement(self) -> Placement:
        """How its ids are placed in slots."""
        return cast(Placement, self.fields["placement"])

    @functools.cached_property
    def schedule(self) -> Schedule:
        """The fleet's own schedule."""
        return self.schedule_from(self.fields.get("cron"), Schedule(self.store.tick, self.slots))

    def schedule_from(self, text: str | None, default: Schedule | None = None) -> Schedule:
        """Load a stored schedule. One that is unreadable must not stop its accounts' calls."""
        with contextlib.suppress(InvalidInput):
            if text:
                return load_schedule(text, self.store.tick)
        return default or self.schedule

    @property
    def has_schedules(self) -> bool:
        """Whether an account may be elsewhere than its home key, or be due by a cron."""
        return "scheduled" in self.fields or bool(self.fields.get("cron"))

    def with_schedules(self) -> "StoredFleet":
        """Return the fleet as it will be once an edit has given an account a schedule."""
        return StoredFleet.of(self.store, self.name, {"scheduled": "0", **self.fields})

    @property
    def copy_name(self) -> str:
        """The hidden fleet that a copy is built in. Only such fleets have unprintable names."""
        return f"\x01{self.name}"

    def number(self, field: str) -> int:
        """Return a field that is a whole number, or 0 if it is not set."""
        return int(self.fields.get(field, 0))

    def instant(self, field: str) -> int | None:
        """Return a field that is a time, or None if it is not set."""
        return int(self.fields[field]) if field in self.fields else None

    def run(self, script: str, /, *bulk: str | int, **named: Any) -> Any:
        """Run a script for this fleet. It raises FleetChanged if the layout has been replaced."""
        return self.store.run(script, *bulk, fleet=self.name, namespace=self.namespace, **named)

    def redis_key(self, name: str) -> str:
        """Return the Redis key that has this name in NAMESPACE_KEYS."""
        return self.key_start + NAMESPACE_KEYS[name]

    @functools.cached_property
    def buckets(self) -> list[str]:
        """The buckets that each of its calls takes from."""
        return text.split("\n") if (text := self.fields.get("quota")) else []

    @functools.cached_property
    def key_start(self) -> str:
        """What the Redis keys of its accounts begin with."""
        return f"{self.store.root}{self.namespace}:"

    @property
    def cursors_key(self) -> str:
        """The Redis key of its cursors, which is outside the namespace."""
        return root_key(self.store.key_prefix, "cursors") + self.name

    def members(self, name: str) -> set[str]:
        """Return the members of one of its sorted sets."""
        with self.store.translate_errors():
            return {member for member, _ in self.store.client.zscan_iter(self.redis_key(name))}

    def read_fields(self, name: str, fields: Sequence[str | int]) -> list[str | None]:
        """Read fields of one of its hashes."""
        if not (fields and self.is_saved):
            return [None] * len(fields)
        key, found = self.redis_key(name), list[Any]()
        with self.store.translate_errors():
            for some in in_chunks(map(str, fields), 2000):
                found += self.store.client.hmget(key, some)
        return found

    def scan(self, name: str) -> Iterator[tuple[str, str]]:
        """Yield the fields and values of one of its hashes. A field may come twice."""
        if self.is_saved:
            with self.store.translate_errors():
                yield from self.store.client.hscan_iter(self.redis_key(name), count=1000)

    def field_names(self, name: str) -> Iterator[str]:
        """Yield the fields of one of its hashes. A field may come twice."""
        return (field for field, _ in self.scan(name))

    def count_fields(self, name: str) -> int:
        """Return the size of one of its hashes."""
        with self.store.translate_errors():
            return self.store.client.hlen(self.redis_key(name)) if self.is_saved else 0

    def schedule_texts(self, numbers: Sequence[int]) -> list[str | None]:
        """Return the text of each of these schedules, or None for one that has been dropped."""
        return [
            stored and json.loads(stored)["text"]
            for stored in self.read_fields("schedules", numbers)
        ]

    def locate(self, tokens: list[str]) -> list[str]:
        """Return the true keys of those tokens that are members."""
        chunks = in_chunks(self.home_keys(tokens), 200)
        return [key for some in chunks for key in self.run("fleets/read_locations", keys=some)]

    def pages(self) -> Iterator[tuple[PageIndexEntry, str]]:
        """Yield its pages in key order. An account that stays a member comes exactly once."""
        after = ""
        while True:
            reply = by_name(self.run("fleets/read_pages", after=after))
            index, texts = list(map(PageIndexEntry.load, reply["entries"])), reply["pages"]
            if not index:
                return
            # An edit since the last read may have merged a page that was read into this one.
            if after and pages.slot_of_key(after) == pages.slot_of_key(index[0].last_key):
                texts[0] = pages.text_after(texts[0], pages.token_of_key(after))
            yield from zip(index, texts, strict=True)
            after = index[-1].last_key

    def count_touched(self, blocks: Iterable[tuple[int, list[str]]]) -> int:
        """How many of these tokens others have edited since the sync in progress began."""
        client, key = self.store.client, root_key(self.store.key_prefix, "touched") + self.name
        with self.store.translate_errors():
            if not client.exists(key):
                return 0
            return sum(sum(map(int, client.smismember(key, tokens))) for _, tokens in blocks)

    def write_slots(self, turns: dict[int, int], shared: dict[int, int]) -> None:
        """Set each slot's next turn, and the last success that its regular accounts share."""
        rows = (
            [slot, turn, *([shared[slot]] if slot in shared else [])]
            for slot, turn in turns.items()
        )
        for some in in_chunks(rows, 500):
            self.run("fleets/write_slots", slots=some)

    def home_keys(self, tokens: list[str]) -> list[str]:
        """Return the key that each token has on the fleet's own schedule."""
        return [
            pages.slot_prefix(slot) + token
            for slot, token in zip(self.home_slots(tokens), tokens, strict=True)
        ]

    def home_slots(self, tokens: list[str]) -> list[int]:
        """Return the slot that each token has on the fleet's own schedule."""
        ids = pages.to_ids(tokens, self.id_type)
        # A corrupt integer id comes back as text.
        return place_all(
            [each if type(each) is self.id_type else 0 for each in ids], self.slots, self.placement
        )

    def key_of(self, account_id: AccountId) -> str:
        """Return an account's home key, from which scripts find its true key."""
        slot = place(account_id, self.slots, self.placement)
        return pages.slot_prefix(slot) + pages.to_tokens([account_id], self.id_type)[0]

    def ids_of(self, keys: Iterable[str]) -> list[AccountId]:
        """Return the account id in each key."""
        return pages.to_ids(list(map(pages.token_of_key, keys)), self.id_type)

    def slot_sizes(self) -> dict[int, int]:
        """Return the size of each slot that holds any account, in order of slot."""
        return dict(sorted((int(slot), int(size)) for slot, size in self.scan("sizes")))

    def home_slot_sizes(self) -> dict[int, int]:
        """Return the sizes of the slots of the fleet's own schedule that hold any account."""
        if self.number("scheduled") and self.slots < self.count_fields("sizes"):
            sizes = self.read_fields("sizes", range(self.slots))
            return {slot: int(size) for slot, size in enumerate(sizes) if size}
        return {slot: size for slot, size in self.slot_sizes().items() if slot < SLOTS_PER_SCHEDULE}

    def slot_states(self, slots: Iterable[int]) -> list[SlotState]:
        """Read the state of each of these slots."""
        states: list[SlotState] = []
        for some in in_chunks(slots, 500):
            states += map(SlotState._make, self.run("fleets/read_slots", slots=some))
        return states

    def pause(self, *, reason: str | None, ends: int | None = None) -> None:
        """Pause the fleet. With no reason, resume it and end any hold."""
        self.store.run("fleets/pause", fleet=self.name, reason=reason, ends=ends)

    def delete(self) -> None:
        """Delete the fleet with all its accounts."""
        self.store.run("fleets/delete", fleet=self.name)


def find_fleet(store: Connection, name: str) -> StoredFleet | None:
    fields = by_name(store.run("fleets/read", fleet=name))
    return StoredFleet.of(store, name, fields) if fields else None


def fleet_names(store: Connection) -> list[str]:
    return sorted(store.run("fleets/read_names"))


def unsaved_fleet(store: Connection, definition: FleetDefinition) -> StoredFleet:
    """Return what a declared fleet would be once stored, so that reading it need not write."""
    return StoredFleet.of(store, definition.name, layout_of(definition, store.tick))


def declare_fleet(
    store: Connection,
    definition: FleetDefinition,
    *,
    overwrite: bool,
    kept_quotas: Collection[str] = (),
) -> None:
    """Store a fleet's definition, with the limits of its quotas but for `kept_quotas`."""
    fields = {
        "timeout": definition.timeout_ms,
        "catch_up": definition.catch_up,
        "queue": definition.queue or "",
        "bulk": definition.bulk or 1,
        "concurrency": definition.calls_at_once,
        "breaker": int(bool(definition.breaker)),
        "quota": "\n".join(each.bucket for each in definition.quotas),
        "paced": int(bool(definition.paced)),
        "first_run": definition.first_run,
    }
    layout = layout_of(definition, store.tick)
    quotas = (each.quota for each in definition.quotas)
    limits = {quota.name: quota.fields for quota in quotas if quota.name not in kept_quotas}
    store_definition(store, definition.name, layout, fields, limits, overwrite=overwrite)


def store_definition(
    store: Connection,
    name: str,
    layout: dict[str, str],
    fields: dict[str, Any],
    limits: dict[str, Any],
    *,
    overwrite: bool,
) -> None:
    store.run(
        "fleets/declare",
        fleet=name,
        overwrite=overwrite,
        namespace=secrets.token_hex(4),
        layout=layout,
        definition=fields | {f"wanted_{field}": value for field, value in layout.items()},
        limits=limits,
    )


def announce_fleets(store: Connection, definitions: Iterable[FleetDefinition]) -> list[str]:
    """Note that these fleets have a live handler. Store, and return, any that Redis lacks."""
    declared = {each.name: each for each in definitions}

    def announce(names: Iterable[str]) -> list[str]:
        id_types = {name: declared[name].ids.__name__ for name in names}
        return list(store.run("fleets/announce", fleets=id_types)) if id_types else []

    for name in (missing := announce(declared)):
        declare_fleet(store, declared[name], overwrite=False)
    announce(missing)
    return missing


def layout_of(definition: FleetDefinition, tick: int) -> dict[str, str]:
    schedule = definition.schedule(tick)
    return {
        "ids": definition.ids.__name__,
        "slots": str(schedule.slots),
        "cron": schedule.text if schedule.cron else "",
        "placement": definition.placement if definition.ids is int else "hash",
    }
