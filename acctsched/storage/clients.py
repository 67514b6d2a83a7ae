"""A Redis client for each topology. None opens a connection until it is used."""

import os
import pkgutil
import re
import ssl
from collections.abc import Mapping
from typing import Any

import redis
from redis.connection import parse_url
from redis.sentinel import Sentinel, SentinelConnectionPool

from acctsched.core.secrets import describe_error
from acctsched.errors import InvalidInput
from acctsched.storage.cluster import (
    BlockingPool,
    MasterPool,
    SlotFinder,
    client_of,
    cluster_client,
)
from acctsched.storage.schema import ROOT

# This maps each scheme that we accept to the one that redis-py is given.
SCHEMES = {
    "redis": "redis",
    "rediss": "rediss",
    "unix": "unix",
    "sentinel": "redis",
    "redis+cluster": "redis",
    "rediss+cluster": "rediss",
}

_BETWEEN_URLS = re.compile(r";(?=[a-z+]+://)")
_TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_SENTINEL_PORT = 26379
# The timeouts are set here because redis-py's defaults differ: before version 7 it has none.
_TIMEOUTS = {"socket_timeout": 5, "socket_connect_timeout": 5}
# A caller that finds every connection in use waits for one, for up to `timeout` seconds.
_POOL = {"max_connections": 100, "timeout": 20}


def connect(
    url: str, options: Mapping[str, Any] | None = None, key_prefix: str = ""
) -> redis.Redis:
    """Return a client. `options` are redis-py's and Sentinel's, and those in the URL win."""
    try:
        client = _new_client(url, options or {}, key_prefix)
        pool = client.connection_pool
        pool.connection_class(**pool.connection_kwargs)  # checks the options, and opens nothing
    except InvalidInput:  # a ValueError too
        raise
    except (TypeError, redis.RedisError) as error:
        raise InvalidInput(f"The Redis URL has an option that is unknown: {error}.") from None
    except ValueError:
        raise InvalidInput(
            "The Redis URL cannot be read. Write it as redis://:password@host:6379/0, with any"
            " special character in the password percent-encoded."
        ) from None
    return client


def address_of(client: redis.Redis) -> str:
    """Return the client's server, Sentinels or seed nodes, with no credentials."""
    pool: Any = client.connection_pool
    if not isinstance(pool, SentinelConnectionPool):
        options = pool.connection_kwargs
        return str(options.get("path") or f"{options.get('host')}:{options.get('port', 6379)}")
    finder = pool.sentinel_manager
    if isinstance(finder, SlotFinder):
        return ", ".join(f"{host}:{port}" for host, port in finder.seeds)
    return ", ".join(sorted(map(address_of, finder.sentinels)))


def _new_client(url: str, given: Mapping[str, Any], key_prefix: str) -> redis.Redis:
    scheme = url.partition("://")[0]
    servers = [_parse(each) for each in _BETWEEN_URLS.split(url.rstrip(";"))]
    options = {**_TIMEOUTS, **_POOL, **given, **servers[0]}
    options |= {"decode_responses": True, "encoding_errors": "replace"}
    _settle_credentials(options)
    if _settle_tls(options):
        options.setdefault("connection_class", redis.SSLConnection)
    if options.get("connection_class") is redis.SSLConnection:
        # Before version 6, redis-py does not check the host name unless it is told to.
        checks = options.get("ssl_cert_reqs", "required")
        options.setdefault("ssl_check_hostname", checks not in (None, "none", ssl.CERT_NONE))
    if scheme != "sentinel" and not scheme.endswith("+cluster"):
        if len(servers) > 1:
            raise InvalidInput(
                "The Redis URL names several servers, and the data can be in only one. Set"
                " ACCTSCHED_REDIS_URL to that one, or use Sentinel."
            )
        return client_of(BlockingPool(**options))
    usual_port = _SENTINEL_PORT if scheme == "sentinel" else 6379
    addresses = [(each.get("host", "localhost"), each.get("port", usual_port)) for each in servers]
    tls = options.pop("connection_class", None) is redis.SSLConnection
    options = {name: value for name, value in options.items() if name not in ("host", "port")}
    if scheme == "sentinel":
        return _sentinel_client(addresses, options, tls)
    return cluster_client(addresses, ROOT.format(prefix=key_prefix), options, tls)


def _parse(url: str) -> dict[str, Any]:
    scheme, _, rest = url.partition("://")
    return dict(parse_url(f"{SCHEMES.get(scheme, scheme)}://{rest}"))  # type: ignore[no-untyped-call]


def _settle_credentials(options: dict[str, Any]) -> None:
    """As in Celery, a provider may be given by the name of its class, and replaces a password."""
    if not (provider := options.get("credential_provider")):
        return
    if isinstance(provider, str):
        try:
            provider = options["credential_provider"] = pkgutil.resolve_name(provider)()
        except Exception as error:
            raise InvalidInput(
                f"Cannot make Redis's credential_provider {provider!r}: {describe_error(error)}"
            ) from None
    if not isinstance(provider, redis.CredentialProvider):
        raise InvalidInput("Redis's credential_provider must be a redis.CredentialProvider.")
    options.pop("username", None)
    options.pop("password", None)


def _settle_tls(options: dict[str, Any]) -> bool:
    """Accept Celery's spelling of TLS options, and return whether any of them is given."""
    if isinstance(checks := options.get("ssl_cert_reqs"), str):
        options["ssl_cert_reqs"] = checks.removeprefix("CERT_").lower()
    for name in _TLS_FILES:
        if (path := options.get(name)) and not os.access(path, os.R_OK):
            raise InvalidInput(f"Cannot read {path}, which {name} names for Redis.")
    return any(name.startswith("ssl_") for name in options)


def _sentinel_client(
    addresses: list[tuple[str, int]], options: dict[str, Any], tls: bool
) -> redis.Redis:
    if not (name := options.pop("master_name", None)):
        raise InvalidInput(
            "A sentinel:// URL needs the name of its master. Set master_name in"
            " broker_transport_options, or end ACCTSCHED_REDIS_URL with ?master_name=NAME."
        )
    peers = int(options.pop("min_other_sentinels", 0))
    own_options = options.pop("sentinel_kwargs", None)
    sentinels: Any = Sentinel(addresses, peers, own_options and _TIMEOUTS | own_options, **options)
    client: redis.Redis = sentinels.master_for(name, connection_pool_class=MasterPool, ssl=tls)
    return client
