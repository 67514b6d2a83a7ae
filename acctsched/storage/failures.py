"""What to tell the user when Redis cannot be reached, or refuses."""

import re

import redis
from redis.exceptions import NoPermissionError
from redis.sentinel import MasterNotFoundError

from acctsched.core.secrets import mask_secrets, safe_text
from acctsched.errors import ScriptFailed, StoreUnavailable
from acctsched.storage.clients import address_of
from acctsched.storage.cluster import has_moved
from acctsched.storage.scripts import expand

_LINE = re.compile(r"user_script:(\d+)")
_LOCATION = re.compile(r" script: \w+, on @user_script:\d+\.|@?user_script: ?\d+: ")
_URL_SETTINGS = "CELERY_BROKER_URL or ACCTSCHED_REDIS_URL"
# These words mark a refusal for the server's state or the user's rights, which is no bug.
_SERVER_STATE = re.compile(
    "maxmemory|read.only|MISCONF|BUSY|NOREPLICAS|MASTERDOWN|CLUSTERDOWN|TRYAGAIN|LOADING"
    "|NOPERM|ACL|permissions|user executing|killed"
)


def explain_failure(
    client: redis.Redis, error: redis.RedisError, script: str | None
) -> ScriptFailed | StoreUnavailable:
    text = str(error)
    is_in_script = "user_script" in text or (script and text.startswith("WRONGTYPE"))
    if is_in_script and type(error) is redis.ResponseError and not _SERVER_STATE.search(text):
        return ScriptFailed(
            f"acctsched's Redis script {script}.lua failed{_in_own_lines(str(script), text)}. Its"
            " data may have been changed from outside. If it was not, report this as a bug."
        )
    return StoreUnavailable(_describe(address_of(client), error))


def _in_own_lines(script: str, error: str) -> str:
    """Redis counts the lines of the expanded script, which no file has."""
    found = _LINE.search(error)
    place = f" at {expand(script)[int(found[1]) - 1].origin}" if found else ""
    return f"{place}: {safe_text(_LOCATION.sub('', error)).rstrip('.')}"


def _describe(address: str, error: redis.RedisError) -> str:
    cause = mask_secrets(str(error)).rstrip(".")
    if "certificate verify failed" in cause:
        reason = cause.partition("certificate verify failed")[2].partition("(_ssl")[0].strip(":. ")
        return (
            f"Cannot trust the TLS certificate of Redis at {address} ({reason}). Name the CA that"
            f" signed it with ?ssl_ca_certs=FILE in {_URL_SETTINGS}, and use a host that it lists."
        )
    if isinstance(error, MasterNotFoundError):
        # The error's own text is left out, as it lists every option of every Sentinel's connection.
        return (
            f"Cannot reach Redis: no Sentinel at {address} names a live master. Unless a failover"
            " is under way, check the Sentinels, master_name and the password in sentinel_kwargs."
        )
    if cause == "No connection available":
        return (
            f"Every connection of this process to Redis at {address} stayed in use. Raise"
            " max_connections in acctsched_redis_options."
        )
    if isinstance(error, redis.ConnectionError | redis.TimeoutError):
        refused = isinstance(error, redis.AuthenticationError)
        fix = "Check the user and password in" if refused else "Start it, or correct"
        return f"Cannot reach Redis at {address} ({cause}). {fix} {_URL_SETTINGS}."
    if has_moved(error):
        return (
            f"Redis at {address} is part of a cluster. Begin ACCTSCHED_REDIS_URL with"
            " redis+cluster://, and give Celery another broker."
        )
    if "maxmemory" in cause:
        return f"Redis at {address} is out of memory. Raise its maxmemory."
    fix = (
        " Widen the user's ACL (docs/howto/redis.md)."
        if isinstance(error, NoPermissionError)
        else ""
    )
    return f"Redis at {address} refused a command: {cause}.{fix}"
