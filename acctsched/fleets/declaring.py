"""Puts the definitions of fleets into the store."""

import secrets
from collections.abc import Iterable
from typing import Any

from acctsched.fleets.definition import FleetDefinition
from acctsched.limits.quota import Quota, parse_rate
from acctsched.storage.connection import Connection


def declare_fleet(
    store: Connection, definition: FleetDefinition, *, overwrite: bool, with_limits: bool = True
) -> None:
    fields = {
        "timeout": definition.timeout_ms,
        "catch_up": definition.catch_up,
        "queue": definition.queue or "",
        "bulk": definition.bulk or 1,
        "concurrency": definition.places,
        "breaker": int(bool(definition.breaker)),
        "quota": definition.quota.name if definition.quota else "",
    }
    layout = layout_of(definition, store.tick)
    limits = limit_fields(definition.quota) if with_limits else {}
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
        space=secrets.token_hex(4),
        layout=layout,
        definition=fields | {f"wanted_{field}": value for field, value in layout.items()},
        limits=limits,
    )


def announce_fleets(store: Connection, definitions: Iterable[FleetDefinition]) -> list[str]:
    """Say that these fleets have a live handler. Stores, and returns, any that Redis lacks."""
    by_name = {each.name: each for each in definitions}

    def announce(names: Iterable[str]) -> list[str]:
        id_types = {name: by_name[name].ids.__name__ for name in names}
        return list(store.run("fleets/announce", fleets=id_types)) if id_types else []

    for name in (missing := announce(by_name)):
        declare_fleet(store, by_name[name], overwrite=False)
    announce(missing)
    return missing


def limit_fields(quota: Quota | None) -> dict[str, int]:
    """As a quota's hash holds them. Zero is no limit."""
    calls, window = parse_rate(quota.rate) if quota and quota.rate else (0, 0)
    return {"calls": calls, "window": window, "in_flight": (quota and quota.in_flight) or 0}


def layout_of(definition: FleetDefinition, tick: int) -> dict[str, str]:
    return {
        "ids": definition.ids.__name__,
        "slots": str(definition.slots(tick)),
        "placement": definition.placement if definition.ids is int else "hash",
    }
