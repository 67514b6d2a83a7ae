"""Accounts' histories on their way to another fleet or layout."""

from typing import Any, NamedTuple

from acctsched.store.fleets import StoredFleet


class History(NamedTuple):
    record: str | None
    parked: str | None
    failed: str | None
    due: str | None
    cursor: str | None

    def dump(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if value is not None}


def read_histories(fleet: StoredFleet, keys: list[str]) -> list[History]:
    return list(map(History._make, fleet.run("fleets/read_histories", keys=keys)))


def write_histories(fleet: StoredFleet, histories: dict[str, History]) -> None:
    fleet.run(
        "fleets/write_histories", histories={key: each.dump() for key, each in histories.items()}
    )
