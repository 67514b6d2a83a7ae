"""Quotas in a backup: the limits that code has declared, and those that operators have set."""

from collections.abc import Collection, Iterable, Iterator
from itertools import islice

from acctsched.backup.file import Line
from acctsched.limits.quota import name_and_key
from acctsched.limits.stored import read_buckets, read_key_overrides, taken_quota_names
from acctsched.storage.connection import Connection

_KEYS_TO_A_LINE = 500


def quota_names(definitions: Iterable[Line]) -> set[str]:
    """Return the quotas that these definitions of fleets name."""
    buckets = (bucket for each in definitions for bucket in each["quota"].split("\n") if bucket)
    return {name_and_key(bucket)[0] for bucket in buckets}


def quota_lines(store: Connection, of_fleets: Collection[str]) -> Iterator[Line]:
    """Yield the lines of fleets' quotas, and of others that an operator has given limits.

    Any other quota needs no line, as the next `take` stores it again.
    """
    names = sorted({*of_fleets, *taken_quota_names(store)})
    for quota in read_buckets(store, names, of_fleets=of_fleets):
        is_fleets = quota.id in of_fleets
        if is_fleets or quota.overrides or quota.key_overrides:
            yield {
                "kind": "quota",
                "name": quota.id,
                "limits": quota.declared if is_fleets else {},
                "taken": quota.fields.get("taken"),
                "overrides": quota.overrides,
            }
        keys = iter(read_key_overrides(store, quota.id).items() if quota.key_overrides else ())
        while some := dict(islice(keys, _KEYS_TO_A_LINE)):
            yield {"kind": "quota", "name": quota.id, "keys": some}


def fit_version_1(lines: Iterable[Line], of_fleets: Collection[str]) -> bool:
    """Whether version 1, which keeps a quota in its fleets' lines, can hold all these quotas."""
    return all(line["name"] in of_fleets and "keys" not in line for line in lines)


def restore_quota(store: Connection, line: Line, *, replace: bool) -> None:
    saved = {part: line.get(part) for part in ("limits", "taken", "overrides", "keys")}
    store.run("limits/restore_quota", quota=line["name"], replace=replace, **saved)
