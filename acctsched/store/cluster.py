"""A plain client for the one node of a cluster that holds our keys.

redis-py's cluster client connects when it is made, sends a script again after a lost reply, and
cannot load scripts in a pipeline. As every key is in one slot, its Sentinel pool does the job.
"""

from typing import Any

import redis
from redis.crc import key_slot
from redis.exceptions import MovedError
from redis.sentinel import SentinelConnectionPool, SentinelManagedConnection


def cluster_client(
    seeds: list[tuple[str, int]], key: str, options: dict[str, Any], tls: bool
) -> redis.Redis:
    plain_class = redis.SSLConnection if tls else redis.Connection
    finder = SlotFinder(seeds, options | {"connection_class": plain_class})
    pool = SentinelConnectionPool(  # type: ignore[no-untyped-call]
        key, finder, connection_class=_TLSNodeConnection if tls else _NodeConnection, **options
    )
    return _NodeClient.from_pool(pool)


class SlotFinder:
    """Stands in for the Sentinels: asks the cluster which node is the master of a key."""

    def __init__(self, seeds: list[tuple[str, int]], options: dict[str, Any]) -> None:
        self.seeds, self._options = seeds, options
        # Remembered, so that the nodes in the URL may all go away.
        self._nodes: list[tuple[str, int]] = []

    def discover_master(self, key: str) -> tuple[str, int]:
        problem: redis.RedisError = redis.ConnectionError("no node of the cluster has the slot")
        for host, port in dict.fromkeys(self._nodes + self.seeds):
            try:
                nodes = self._ask(host, port, key_slot(key.encode()))
            except (redis.ConnectionError, redis.TimeoutError) as error:
                problem = error
                continue
            if nodes:
                self._nodes = nodes
                return nodes[0]
        raise problem

    def _ask(self, host: str, port: int, slot: int) -> list[tuple[str, int]]:
        """The slot's master, then its replicas."""
        pool = redis.ConnectionPool(host=host, port=port, **self._options)
        client: Any = redis.Redis.from_pool(pool)
        with client:
            for first, last, *nodes in client.execute_command("CLUSTER", "SLOTS"):
                if first <= slot <= last:
                    # A node that does not know its own address leaves it empty.
                    return [(node[0] or host, node[1]) for node in nodes]
        return []


class _SlotMoved(redis.ConnectionError):
    pass


class _NodeConnection(SentinelManagedConnection):
    def read_response(self, *args: Any, **options: Any) -> Any:
        try:
            return super().read_response(*args, **options)
        except MovedError:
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
