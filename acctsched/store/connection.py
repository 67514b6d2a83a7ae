"""The one entrance to Redis: runs scripts, and turns its errors into ours."""

import contextlib
import functools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from importlib import resources
from typing import Any

import redis
from redis.commands.core import Script

from acctsched.errors import AcctschedError, IncompatibleStore
from acctsched.rules.durations import format_ms
from acctsched.store.clients import ROOT
from acctsched.store.failures import unavailable

FORMAT_VERSION = 1
# What no worker has announced for this many steps has left the code.
SILENT_STEPS = 3

_INCLUDE = re.compile(r"^-- include: (\w+)$", re.MULTILINE)
_REFUSAL = re.compile(r"ACCTSCHED (\w+) ?(\w*)")


class FleetChanged(AcctschedError):
    """The fleet was deleted or laid out anew since it was looked up."""


class Connection:
    def __init__(
        self,
        client: redis.Redis,
        *,
        key_prefix: str,
        tick: int,
        lease: int,
        manual_clock: Callable[[], int] | None = None,
    ) -> None:
        self.client = client
        self.tick = tick
        self.lease = lease
        self.key_prefix = key_prefix
        self.root = ROOT.format(prefix=key_prefix)
        # The store's time as of some earlier reply, if one has told it.
        self.last_reading: int | None = None
        self._constants = {
            "format": FORMAT_VERSION,
            "tick": tick,
            "lease": lease,
            "silent_steps": SILENT_STEPS,
        }
        self._manual_clock = manual_clock
        self._scripts: dict[str, Script] = {}

    def run(self, script: str, /, *bulk: str | int, **named: Any) -> Any:
        """Run lua/<script>.lua. It sees `named` as `args`, and `bulk` from ARGV[2] on."""
        with self.clear_errors():
            return self._call(self.client, script, bulk, named)

    def run_each(self, script: str, calls: Sequence[dict[str, Any]]) -> list[Any]:
        """Run a script many times in one round trip. A call that fails gives its exception."""
        with self.clear_errors(), self.client.pipeline(transaction=False) as pipeline:
            for named in calls:
                self._call(pipeline, script, (), named)
            replies: list[Any] = pipeline.execute(raise_on_error=False)
        return [
            self._explain(each) if isinstance(each, redis.RedisError) else each for each in replies
        ]

    def now(self) -> int:
        return int(self.run("read_clock")[0])

    def later(self, instant: int, seconds: float) -> int:
        """The store's time, `seconds` of real time after it read `instant`."""
        return self._manual_clock() if self._manual_clock else instant + int(seconds * 1000)

    @contextlib.contextmanager
    def clear_errors(self) -> Iterator[None]:
        try:
            yield
        except redis.RedisError as error:
            raise self._explain(error) from None

    def _call(
        self, client: redis.Redis, script: str, bulk: Sequence[str | int], named: dict[str, Any]
    ) -> Any:
        if script not in self._scripts:
            self._scripts[script] = self.client.register_script(_source(script))
        args = {name: value for name, value in named.items() if value is not None}
        args |= self._constants
        if self._manual_clock:
            args["now"] = self._manual_clock()
        return self._scripts[script]([self.root + "meta"], [json.dumps(args), *bulk], client)

    def _explain(self, error: redis.RedisError) -> AcctschedError:
        if refusal := _REFUSAL.search(str(error)):
            return self._refusal(*refusal.groups())
        return unavailable(self.client, error)

    def _refusal(self, kind: str, stored: str) -> AcctschedError:
        data = f"The data under the key prefix {self.key_prefix!r}"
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


@functools.cache
def _source(script: str) -> str:
    folder = resources.files(__package__) / "lua"
    included: set[str] = set()

    def include(found: re.Match[str]) -> str:
        if found[1] in included:
            return ""
        included.add(found[1])
        return _INCLUDE.sub(include, (folder / "lib" / f"{found[1]}.lua").read_text("utf-8"))

    return _INCLUDE.sub(include, (folder / f"{script}.lua").read_text("utf-8"))


def to_dict(flat: Sequence[str]) -> dict[str, str]:
    return dict(zip(flat[::2], flat[1::2], strict=True))


def optional_int(value: str | int | None) -> int | None:
    return None if value is None else int(value)
