"""Keeps apart the Celery apps that share one Redis and one key prefix.

The first app to store data owns the prefix, and another app gets a longer prefix of its own. An app
that may be the owner under new settings is refused instead, as a new prefix would hide its data.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple
from urllib.parse import quote

import redis

from acctsched.store.clients import meta_key

# A client has Celery's default queue and declares nothing, as the command line does without -A.
Role = Literal["worker", "app", "client"]

# The stored owner of data that only clients have written. Data of release 0.1.0 has no such field.
UNCLAIMED = ""


class AppIdentity(NamedTuple):
    """The settings by which Celery keeps one app's messages from another's."""

    name: str
    virtual_host: str
    broker_prefix: str
    queue: str

    @property
    def label(self) -> str:
        """Processes with one label take each other's messages, so they are one app."""
        place = f"{self.virtual_host}/" if self.virtual_host else ""
        return f"{place}{self.broker_prefix}{self.queue}"

    def is_surely_not(self, other: "AppIdentity") -> bool:
        has_another_name = bool(self.name and other.name) and self.name != other.name
        return has_another_name or self.broker_prefix != other.broker_prefix


class Location(NamedTuple):
    """Where a process finds its data, for as long as the stored owner and its role stay."""

    key_prefix: str
    stored_owner: str | None = None
    role: Role = "client"
    #: What the stored owner is to be: at once for a worker, else when the first data is stored.
    new_owner: str = UNCLAIMED
    #: Why this process may only read.
    refusal: str | None = None
    #: A key whose creation means that this client's app now has data of its own.
    own_meta_key: str | None = None


@dataclass(frozen=True)
class Locator:
    app: AppIdentity
    role: Callable[[], Role]
    #: The label that the `owner` setting gives.
    chosen_owner: str | None
    #: The prefixes under which other Celery apps have used this app's broker.
    other_broker_prefixes: Callable[[], list[str]]

    def locate(self, client: redis.Redis, key_prefix: str, role: Role) -> Location:
        own_prefix = f"{key_prefix}:{quote(self.app.label, safe='')}"
        with client.pipeline(transaction=False) as pipeline:
            for prefix in (key_prefix, own_prefix):
                pipeline.hmget(meta_key(prefix), ["format", "owner"])
            (has_data, owner), (has_own_data, own_owner) = pipeline.execute()
        is_released_data = bool(has_data) and owner is None
        holder, is_inherited = _load(owner) if owner else (None, is_released_data)
        claim = UNCLAIMED if role == "client" else self._claim(is_inherited=is_inherited)
        shared = Location(key_prefix, owner, role, claim)
        own = Location(own_prefix, own_owner, role, own_owner or self._claim(is_inherited=False))

        if holder and holder.label == self.app.label:
            shared = shared._replace(new_owner=owner)
        if self.chosen_owner == self.app.label:
            return shared
        if has_own_data:
            return own
        if role == "client":
            return shared._replace(own_meta_key=meta_key(own_prefix) if holder else None)
        if self.chosen_owner:
            return own
        if holder is None:
            others = self.other_broker_prefixes() if is_released_data and role == "worker" else []
            return shared._replace(refusal=self._unsure(key_prefix, others) if others else None)
        if holder.label == self.app.label:
            return shared
        if self.app.is_surely_not(holder) and not is_inherited:
            return own
        return shared._replace(refusal=self._not_ours(key_prefix, holder))

    def _claim(self, *, is_inherited: bool) -> str:
        # Inherited data was stored before owners were, so other apps may have a part in it.
        return json.dumps([*self.app, is_inherited])

    def _unsure(self, key_prefix: str, others: list[str]) -> str:
        return (
            f"The data under the key prefix {key_prefix!r} has no recorded owner, and this broker"
            f" has also been used with global_keyprefix={others[0]!r}, so nothing is run. If the"
            f" data is this app's, set acctsched_owner={self.app.label!r}. If not, give this app"
            " its own acctsched_key_prefix."
        )

    def _not_ours(self, key_prefix: str, holder: AppIdentity) -> str:
        settings = {
            "task_default_queue": (holder.queue, self.app.queue),
            "global_keyprefix": (holder.broker_prefix, self.app.broker_prefix),
            "the broker's virtual host": (holder.virtual_host, self.app.virtual_host),
        }
        differences = " and ".join(
            f"{name} is {theirs!r} (here {ours!r})"
            for name, (theirs, ours) in settings.items()
            if theirs != ours
        )
        return (
            f"The data under the key prefix {key_prefix!r} belongs to an app whose {differences},"
            " so this app may only read it. If this is another app or environment, give it its own"
            " acctsched_key_prefix. If it is the same app with new settings, set"
            f" acctsched_owner={self.app.label!r}."
        )


def _load(owner: str) -> tuple[AppIdentity, bool]:
    *identity, is_inherited = json.loads(owner)
    return AppIdentity(*identity), is_inherited
