"""A plain client for the one node of a cluster that holds our keys.

redis-py's cluster client connects when it is made, sends a script again after a lost reply, and
cannot load scripts in a pipeline. As every key is in one hash slot, its Sentinel pool does the job.
"""

import re
from collections.abc import Callable
from typing import Any

import redis
from redis.crc import key_slot
from redis.exceptions import MovedError
from redis.sentinel import SentinelConnectionPool, SentinelManagedConnection

# redis-py leaves this class's constructor untyped.
BlockingPool: Callable[..., redis.ConnectionPool] = redis.BlockingConnectionPool


class MasterPool(SentinelConnectionPool, redis.BlockingConnectionPool):
    """Follows a master, and makes callers wait when every connection is in use."""

    def disconnect(self, inuse_connections: bool = True) -> None:
        """Accept the argument that Sentinel passes, as the blocking pool does from redis-py 7."""
        if inuse_connections:
            redis.BlockingConnectionPool.disconnect(self)
            return
        for connection in filter(None, list(self.pool.queue)):
            connection.disconnect()


def client_of(pool: redis.ConnectionPool, kind: type[redis.Redis] = redis.Redis) -> redis.Redis:
    """Return a client that closes its pool, as `Redis.from_pool` does only from redis-py 5.0.1."""
    client = kind(connection_pool=pool)
    client.auto_close_connection_pool = True
    return client


def cluster_client(
    seeds: list[tuple[str, int]], key: str, options: dict[str, Any], tls: bool
) -> redis.Redis:
    plain_class = redis.SSLConnection if tls else redis.Connection
    finder = SlotFinder(seeds, options | {"connection_class": plain_class})
    pool = MasterPool(  # type: ignore[no-untyped-call]
        key, finder, connection_class=_TLSNodeConnection if tls else _NodeConnection, **options
    )
    return client_of(pool, _NodeClient)


class SlotFinder:
    """Stands in for the Sentinels: asks the cluster which node is the master of a key."""

    def __init__(self, seeds: list[tuple[str, int]], options: dict[str, Any]) -> None:
        self.seeds, self._options = seeds, options
        # The cluster's nodes are remembered, so that it can be found after those in the URL have
        # gone.
        self._nodes: list[tuple[str, int]] = []

    def discover_master(self, key: str) -> tuple[str, int]:
        """Return the address of the key's master. Sentinel's pool calls this to connect."""
        slot = key_slot(key.encode())
        problem: redis.RedisError = redis.ConnectionError("no node of the cluster has the slot")
        for host, port in dict.fromkeys(self._nodes + self.seeds):
            try:
                owners = self._ask(host, port)
            except (redis.ConnectionError, redis.TimeoutError) as error:
                problem = error
                continue
            for slots, nodes in owners.items():
                if slot in slots:
                    self._nodes = [node for each in owners.values() for node in each]
                    return nodes[0]
        raise problem

    def _ask(self, host: str, port: int) -> dict[range, list[tuple[str, int]]]:
        """For each range of hash slots, its master and then its replicas."""
        pool = BlockingPool(host=host, port=port, **self._options)
        client: Any = client_of(pool)
        with client:
            return {
                # A node that does not know its own address leaves it empty.
                range(first, last + 1): [(node[0] or host, node[1]) for node in nodes]
                for first, last, *nodes in client.execute_command("CLUSTER", "SLOTS")
            }


def has_moved(error: redis.RedisError) -> bool:
    """Whether another node has our keys. A plain client of redis-py 5 has no class for that."""
    return isinstance(error, MovedError) or re.search(r"\bMOVED \d+ ", str(error)) is not None


class _SlotMoved(redis.ConnectionError):
    pass


class _NodeConnection(SentinelManagedConnection):
    def read_response(self, *args: Any, **options: Any) -> Any:
        try:
            return super().read_response(*args, **options)
        except redis.ResponseError as error:
            if not has_moved(error):
                raise
            self.disconnect()  # type: ignore[no-untyped-call]
            raise _SlotMoved("the data has moved to another node") from None


class _TLSNodeConnection(_NodeConnection, redis.SSLConnection):
    pass


class _NodeClient(redis.Redis):
    def execute_command(self, *args: Any, **options: Any) -> Any:
        send: Any = super().execute_command
        try:
            return send(*args, **options)
        except _SlotMoved:  # the command did not run, so it is safe to send again
            return send(*args, **options)
