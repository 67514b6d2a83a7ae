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

from acctsched.storage.schema import ROOT, root_key

# A client has Celery's default queue and declares nothing, as the command line does without -A.
Role = Literal["worker", "app", "client"]
# How an app came to own data. Release 0.1.0 recorded no owner, so other apps may have a part in
# inherited data. A client owns data only until a worker on the same broker takes it.
Title = Literal["stored", "inherited", "client"]

# The stored owner of data that only nameless clients have written.
_UNCLAIMED = ""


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

    def shares_broker_with(self, other: "AppIdentity") -> bool:
        """Whether the two apps differ at most in their name and default queue."""
        return (self.virtual_host, self.broker_prefix) == (other.virtual_host, other.broker_prefix)

    def is_named_apart_from(self, other: "AppIdentity") -> bool:
        """Whether both apps have a name, and the names differ."""
        return bool(self.name and other.name) and self.name != other.name

    def may_be(self, other: "AppIdentity") -> bool:
        """Whether it could be the other app with another default queue or virtual host."""
        return self.broker_prefix == other.broker_prefix and not self.is_named_apart_from(other)


class Location(NamedTuple):
    """Where a process finds its data. It holds until the stored owner or the role changes."""

    key_prefix: str
    stored_owner: str | None = None
    role: Role = "client"
    #: What the stored owner is to be: at once for a worker, else when the first data is stored.
    new_owner: str = _UNCLAIMED
    #: Why this process may only read.
    refusal: str | None = None
    #: A key whose creation means that this client's app now has data of its own.
    own_meta_key: str | None = None
    #: The hash in which an app with a prefix of its own is to be listed.
    registry_key: str | None = None


@dataclass(frozen=True)
class Locator:
    """Works out an app's key prefix from the owners that Redis has recorded."""

    app: AppIdentity
    role: Callable[[], Role]
    #: Whether it is the bundled app or has no name, so that as a client it stands for any app.
    is_anonymous: bool
    #: The label that the `owner` setting gives.
    chosen_owner: str | None
    #: The prefixes under which other Celery apps have used this app's broker.
    other_broker_prefixes: Callable[[], list[str]]

    def locate(self, client: redis.Redis, key_prefix: str, role: Role) -> Location:
        """Return where this app's data is under the configured prefix. It writes nothing."""
        app, own_prefix = self.app, f"{key_prefix}:{quote(self.app.label, safe='')}"
        registry_key = root_key(key_prefix, "apps")
        with client.pipeline(transaction=False) as pipeline:
            pipeline.hmget(root_key(key_prefix, "meta"), ["format", "owner"])
            pipeline.hget(root_key(own_prefix, "meta"), "owner")
            pipeline.hgetall(registry_key)
            (has_data, stored), own_stored, registry = pipeline.execute()
        owner, title = self._read_owner(stored, has_data=bool(has_data))
        shared = Location(key_prefix, stored, role, self._claim(role, title))
        own_claim = own_stored or self._claim("app", "stored")
        own = Location(own_prefix, own_stored, role, own_claim, registry_key=registry_key)
        is_chosen = self.chosen_owner == app.label
        is_owner = owner is not None and owner.label == app.label

        if is_owner and (is_chosen or not self.chosen_owner):
            return shared._replace(new_owner=stored)
        if own_stored and not is_chosen:
            return own
        if role == "client" and (self.is_anonymous or not owner or app.shares_broker_with(owner)):
            return shared._replace(own_meta_key=root_key(own_prefix, "meta") if owner else None)
        refusal = self._refuse_if_renamed(registry, owner) or self._refusal(
            key_prefix, owner, title, role
        )
        if refusal or is_chosen or owner is None:
            return shared._replace(refusal=refusal)
        return own

    def _read_owner(self, stored: str | None, has_data: bool) -> tuple[AppIdentity | None, Title]:
        if not stored:
            return None, "inherited" if has_data and stored is None else "stored"
        *fields, title = json.loads(stored)
        owner = AppIdentity(*fields)
        if title == "client":
            return None if self.app.shares_broker_with(owner) else owner, "stored"
        return owner, title

    def _claim(self, role: Role, title: Title) -> str:
        if role == "client":
            return _UNCLAIMED if self.is_anonymous else json.dumps([*self.app, "client"])
        return json.dumps([*self.app, title])

    def _refuse_if_renamed(self, registry: dict[str, str], owner: AppIdentity | None) -> str | None:
        """Return a refusal if this may be an app with a prefix of its own, under a new label."""
        if self.chosen_owner and (owner is None or not self.app.is_named_apart_from(owner)):
            return None  # The setting is about this app and the owner, which it settles.
        for root, stored in sorted(registry.items()):
            other = AppIdentity(*json.loads(stored)[:-1])
            if other.label != self.app.label and self.app.may_be(other):
                prefix = root.removesuffix(ROOT.format(prefix=""))
                return self._not_ours(prefix, other, f"acctsched_key_prefix={prefix!r} and ")
        return None

    def _refusal(
        self, key_prefix: str, owner: AppIdentity | None, title: Title, role: Role
    ) -> str | None:
        """Why an app that is not the owner can neither take the prefix nor be given its own."""
        label = self.app.label
        if self.chosen_owner:
            if self.chosen_owner in (label, owner and owner.label):
                return None
            return (
                f"acctsched_owner is {self.chosen_owner!r}, but no such app owns the key prefix"
                f" {key_prefix!r}, so nothing is run. This app's label is {label!r}. Correct the"
                " setting, or start a worker of that app first."
            )
        if owner:
            is_unsure = title == "inherited" or self.app.may_be(owner)
            return self._not_ours(key_prefix, owner) if is_unsure else None
        if title == "inherited" and role == "worker" and (others := self.other_broker_prefixes()):
            return (
                f"The data under the key prefix {key_prefix!r} has no recorded owner, and this"
                f" broker has also been used with global_keyprefix={others[0]!r}, so nothing is"
                f" run. If the data is this app's, set acctsched_owner={label!r}. If not, give"
                " this app its own acctsched_key_prefix."
            )
        return None

    def _not_ours(self, key_prefix: str, owner: AppIdentity, also_set: str = "") -> str:
        settings = {
            "task_default_queue": (owner.queue, self.app.queue),
            "global_keyprefix": (owner.broker_prefix, self.app.broker_prefix),
            "virtual host": (owner.virtual_host, self.app.virtual_host),
        }
        differences = " and ".join(
            f"{name} is {theirs!r} (here {ours!r})"
            for name, (theirs, ours) in settings.items()
            if theirs != ours
        )
        return (
            f"The data under the key prefix {key_prefix!r} belongs to an app whose {differences},"
            " so nothing is run or changed. If this is another app or environment, give it its own"
            " acctsched_key_prefix. If it is the same app with new settings, set"
            f" {also_set}acctsched_owner={self.app.label!r}."
        )
