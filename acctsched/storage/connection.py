"""Runs scripts on Redis, and turns Redis's errors into acctsched's."""

import contextlib
import functools
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import redis
from redis.exceptions import NoScriptError

from acctsched.core.chunks import in_chunks
from acctsched.core.durations import format_ms
from acctsched.errors import AcctschedError, IncompatibleStore
from acctsched.storage import scripts
from acctsched.storage.clients import address_of
from acctsched.storage.clock import Clock, ClockReading
from acctsched.storage.failures import explain_failure
from acctsched.storage.ownership import Location, Locator
from acctsched.storage.schema import FORMAT_VERSION, META_FIELDS, ROOT, root_key

# A fleet, job or worker counts as gone once it has not been announced for this many steps.
SILENT_STEPS = 3

# These scripts use the lease client, because the heartbeat runs them or waits for them.
_LEASE_SCRIPTS = {
    "fleets/read_stops",
    *("fleets/renew_batch", "fleets/report_batch", "limits/take_permits", "limits/take"),
    *("fleets/renew_copy", "fleets/lease_sync", "jobs/renew_run", "jobs/finish_runs"),
}

_SENT_AT_ONCE = 64
_REFUSAL = re.compile(r"ACCTSCHED (\w+) ?(\w*)")


class FleetChanged(AcctschedError):
    """The fleet was deleted, or is being or has been copied, since it was looked up."""


class _OwnerChanged(AcctschedError):
    """The data has another owner than when it was located."""


_NOT_RUN = NoScriptError, _OwnerChanged


class Connection:
    """One app's data in Redis. `tick` and `lease` are in milliseconds."""

    def __init__(
        self,
        client: redis.Redis,
        *,
        key_prefix: str,
        tick: int,
        lease: int,
        locator: Locator | None = None,
        lease_client: redis.Redis | None = None,
        clock: Clock | None = None,
    ) -> None:
        self.client = client
        self.tick = tick
        self.lease = lease
        self.clock = clock or Clock()
        #: The time in some earlier reply, by which a job is planned without a request for it.
        self.last_reading: int | None = None
        #: In a long outage, the monotonic time before which brief_outages.py makes no request.
        self.next_try_at: float | None = None
        self._configured_prefix = key_prefix
        self._locator = locator
        self._location = None if locator else Location(key_prefix)
        # The lease client has its own pool, which users' code can neither use up nor leave locked.
        self._lease_client = lease_client or client
        self._preamble = functools.lru_cache(maxsize=4)(self._new_preamble)
        self._script = functools.cache(lambda name: client.register_script(scripts.source(name)))

    @property
    def key_prefix(self) -> str:
        """The prefix in use, which is longer than the setting if another app owns that."""
        return self._located().key_prefix

    @property
    def root(self) -> str:
        """What every Redis key of this app begins with."""
        return ROOT.format(prefix=self.key_prefix)

    def shares_data_with(self, other: "Connection") -> bool:
        """Whether both have the same server, database and key prefix."""

        def whereabouts(store: Connection) -> tuple[str, str | None, int, str]:
            pool = store.client.connection_pool
            master, database = getattr(pool, "service_name", None), pool.connection_kwargs.get("db")
            return address_of(store.client), master, int(database or 0), store.root

        return whereabouts(self) == whereabouts(other)

    def refusal_of_workers(self) -> str | None:
        """Why this app's workers run nothing here, if they do not. It changes nothing."""
        if self._locator is None:
            return None
        with self.translate_errors():
            return self._locator.locate(self.client, self._configured_prefix, "worker").refusal

    def run(self, script: str, /, *bulk: str | int, **named: Any) -> Any:
        """Run a Lua script. It sees `named` as `args`, and `bulk` from ARGV[2] on."""
        while True:
            location = self._location_for(script)
            try:
                return self._call(self._client_for(script), location, script, bulk, named)
            except redis.RedisError as error:
                if not isinstance(refusal := self._explain(error, script), _OwnerChanged):
                    raise refusal from None
                self._location = None

    def run_each(self, script: str, calls: Sequence[dict[str, Any]]) -> list[Any]:
        """Run a script many times in one round trip. A call that fails gives its exception."""
        return list(self.stream_each(script, calls))

    def run_all(self, script: str, calls: Sequence[dict[str, Any]]) -> list[Any]:
        """Like `run_each`, but raise the exception of the first call that has failed."""
        replies = self.run_each(script, calls)
        for reply in replies:
            if isinstance(reply, Exception):
                raise reply
        return replies

    def stream_each(self, script: str, calls: Sequence[dict[str, Any]]) -> Iterator[Any]:
        """Like `run_each`, but the caller works on each reply while Redis works on the next."""
        replies = self._pipeline(script, calls)
        for at, reply in enumerate(replies):
            if isinstance(reply, _NOT_RUN):
                yield from self._with_reruns(script, calls[at:], [reply, *replies])
            else:
                yield reply

    def read_clock(self) -> ClockReading:
        """Return the time, with that of the last tick and of any loss of data."""
        return ClockReading(**by_name(self.run("storage/read_clock")))

    def now(self) -> int:
        """Return the time by the shared clock."""
        return self.read_clock().now

    def read_meta(self, *fields: str) -> list[Any]:
        """Return these fields of the meta hash."""
        with self.translate_errors():
            names = [META_FIELDS[field] for field in fields]
            return list(self.client.hmget(root_key(self.key_prefix, "meta"), names))

    @contextlib.contextmanager
    def translate_errors(self, script: str | None = None) -> Iterator[None]:
        """Turn the block's Redis errors into acctsched's. Use it around direct use of `client`."""
        try:
            yield
        except redis.RedisError as error:
            raise self._explain(error, script) from None

    def _pipeline(self, script: str, calls: Sequence[dict[str, Any]]) -> Iterator[Any]:
        """Send calls and yield replies as they come, which redis-py's own pipeline cannot do."""
        location, sha = self._location_for(script), self._script(script).sha
        commands = (("EVALSHA", sha, 1, *self._key_and_args(location, named)) for named in calls)
        client: Any = self.client
        with self.translate_errors(script), client.client() as borrowed:
            connection = borrowed.connection
            try:
                connection.check_health()
                for some in in_chunks(commands, _SENT_AT_ONCE):
                    connection.send_packed_command(
                        connection.pack_commands(some), check_health=False
                    )
                for _ in calls:
                    try:
                        reply = connection.read_response()
                    except NoScriptError as error:
                        reply = error
                    except redis.ResponseError as error:
                        reply = self._explain(error, script)
                    yield reply
            except BaseException:
                # The connection's next user would be given the replies that are left.
                connection.disconnect()
                raise

    def _with_reruns(
        self, script: str, calls: Sequence[dict[str, Any]], replies: list[Any]
    ) -> Iterator[Any]:
        """Run again the calls that found the script unloaded, or the data with another owner."""
        if self._locator:
            self._location = None
        with self.translate_errors(script):
            self.client.script_load(scripts.source(script))
        unrun = [at for at, reply in enumerate(replies) if isinstance(reply, _NOT_RUN)]
        again = dict(zip(unrun, self.run_each(script, [calls[at] for at in unrun]), strict=True))
        return (again.get(at, reply) for at, reply in enumerate(replies))

    def _client_for(self, script: str) -> redis.Redis:
        return self._lease_client if script in _LEASE_SCRIPTS else self.client

    def _location_for(self, script: str) -> Location:
        """Return where the data is. If it may be another app's, allow only scripts named read*."""
        location = self._located()
        if location.refusal and not script.rpartition("/")[2].startswith("read"):
            self._location = None  # The owner may have been settled meanwhile.
            location = self._located()
            if location.refusal:
                raise IncompatibleStore(location.refusal)
        return location

    def _located(self) -> Location:
        """Return where the data is, and look again if the role has changed. A worker claims it."""
        location, locator = self._location, self._locator
        while location is None or (locator and location.role != locator.role()):
            assert locator
            client = self._lease_client
            with contextlib.suppress(_OwnerChanged), self.translate_errors():
                found = locator.locate(client, self._configured_prefix, locator.role())
                is_to_claim = found.role == "worker" and found.stored_owner != found.new_owner
                if is_to_claim and not found.refusal:
                    self._call(
                        client, found, "storage/set_owner", (), {"new_owner": found.new_owner}
                    )
                    found = found._replace(stored_owner=found.new_owner)
                location = self._location = found
        return location

    def _call(
        self,
        client: redis.Redis,
        location: Location,
        script: str,
        bulk: Sequence[str | int],
        named: dict[str, Any],
    ) -> Any:
        meta_key, args = self._key_and_args(location, named)
        return self._script(script)([meta_key], [args, *bulk], client)

    def _key_and_args(self, location: Location, named: dict[str, Any]) -> tuple[str, str]:
        args = {name: value for name, value in named.items() if value is not None}
        if reading := self.clock.reading():
            args["clock"] = reading
        meta_key, common = self._preamble(location)
        # Both texts are JSON objects, which this joins into one.
        return meta_key, f"{json.dumps(args)[:-1]},{common[1:]}" if args else common

    def _new_preamble(self, location: Location) -> tuple[str, str]:
        """Return the Redis key and the arguments that every script gets."""
        args: dict[str, Any] = {
            "format": FORMAT_VERSION,
            "tick": self.tick,
            "lease": self.lease,
            "silent_steps": SILENT_STEPS,
        }
        if self._locator and location.stored_owner is not None:
            args["owner"] = location.stored_owner
        elif self._locator:
            args |= {"owner": True, "first_owner": location.new_owner}
            args |= {"registry_key": location.registry_key} if location.registry_key else {}
        if location.own_meta_key:
            args["own_meta_key"] = location.own_meta_key
        return root_key(location.key_prefix, "meta"), json.dumps(args, separators=(",", ":"))

    def _explain(self, error: redis.RedisError, script: str | None) -> AcctschedError:
        if refusal := _REFUSAL.search(str(error)):
            return self._refusal(*refusal.groups())
        return explain_failure(self.client, error, script)

    def _refusal(self, kind: str, stored: str) -> AcctschedError:
        if kind == "owner":
            return _OwnerChanged()
        data = f"The data under the key prefix {self._configured_prefix!r}"
        if kind == "format":
            return IncompatibleStore(
                f"{data} has format version {stored}, and this acctsched reads version"
                f" {FORMAT_VERSION}. Upgrade acctsched."
            )
        if kind == "tick":
            theirs = format_ms(int(stored))
            return IncompatibleStore(
                f"{data} was stored with a tick of {theirs}, but the tick here is"
                f" {format_ms(self.tick)}. Set ACCTSCHED_TICK={theirs}, or use another"
                " ACCTSCHED_KEY_PREFIX."
            )
        if kind == "sync":
            return AcctschedError(
                "This sync was held up past its lease, and stopped. Run it again."
            )
        return FleetChanged("The fleet was deleted or changed meanwhile. Try again.")


def by_name(reply: Sequence[Any]) -> dict[str, Any]:
    """Read a hash, or what a script returns through its own `by_name`. Lua's nil is left out."""
    return dict(zip(reply[::2], reply[1::2], strict=True))
