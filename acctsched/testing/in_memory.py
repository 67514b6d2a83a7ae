"""fakeredis, without the work that it repeats for each script, which is most of a simulation's."""

import contextlib
import hashlib
from typing import Any

import fakeredis
import lupa  # type: ignore[import-untyped]  # noqa: F401
import redis

# fakeredis collects all of Lua's garbage after each script. Lua's own, gradual collection goes on.
_NO_FULL_COLLECTIONS = "collectgarbage = function() end"


class _CompilingOnce(fakeredis.FakeRedis):
    """It keeps each script as a function in Lua's `redis` table, and loads only a call of that."""

    def register_script(self, script: Any) -> Any:
        registered = super().register_script(script)
        registered.sha = _sha(_call_of(script))
        return registered

    def script_load(self, script: Any) -> Any:
        # The script begins on the first line, so that its errors give the same line numbers.
        self.eval(f"{_name_of(script)} = function() {script}\nend", 0)
        return super().script_load(_call_of(script))


def connect_in_memory() -> redis.Redis:
    server = fakeredis.FakeServer()
    plain = fakeredis.FakeRedis(server=server, decode_responses=True)
    # Redis keeps nothing from one script to the next, so a release of fakeredis may not either.
    with contextlib.suppress(redis.ResponseError):
        plain.eval("redis.is_kept = true", 0)
        if plain.eval("return redis.is_kept", 0):
            plain.eval(_NO_FULL_COLLECTIONS, 0)
            plain.close()
            return _CompilingOnce(server=server, decode_responses=True)
    return plain


def _sha(script: str) -> str:
    return hashlib.sha1(script.encode(), usedforsecurity=False).hexdigest()


def _name_of(script: str) -> str:
    return f"redis.script_{_sha(script)}"


def _call_of(script: str) -> str:
    return f"return {_name_of(script)}()"
