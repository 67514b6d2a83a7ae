"""A durable Redis master and its replica, under a Sentinel that clients reach through relays."""

import contextlib
import os

import redis

from chaos.plan import MASTER_NAME
from tests.support.processes import kill_group, start_group
from tests.support.relay import Link
from tests.support.servers import REDIS_PROGRAM, RedisServer, free_port
from tests.support.waiting import wait_for

DURABLE = ("--appendonly", "yes", "--appendfsync", "always", "--repl-diskless-sync-delay", "0")


class ReplicatedRedis(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        folders = [folder / name for name in ("redis-1", "redis-2", "sentinel")]
        for each in folders:
            each.mkdir()
        self.master = self.enter_context(RedisServer(folders[0], *DURABLE))
        self._replica = RedisServer(folders[1], *DURABLE)
        self.callback(self._replica.stop)
        self._start_replica()
        self._sentinel_port = self._start_sentinel(folders[2])
        self._sentinel = redis.Redis("127.0.0.1", self._sentinel_port, decode_responses=True)
        wait_for(self._can_fail_over, "Sentinel to find the replica")
        # This client follows the master, and passes through no relay.
        self.client = redis.Sentinel([("127.0.0.1", self._sentinel_port)]).master_for(MASTER_NAME)

    def new_link(self):
        """Returns a relay to the Sentinel, whose faults also cover the way to both servers."""
        return Link(self._sentinel_port, named_ports=[self.master.port, self._replica.port])

    def wait_until_replicating(self):
        """A failover before this would lose writes, which no guarantee covers."""
        wait_for(self._can_fail_over, "the replica to catch up", 60)

    def promote_replica(self):
        """The master must be down. It comes back as the replica."""
        self._sentinel.execute_command("SENTINEL", "FAILOVER", MASTER_NAME)
        wait_for(lambda: self._master_port() == self._replica.port, "the failover")
        self.master, self._replica = self._replica, self.master
        self._start_replica()

    def _start_replica(self):
        self._replica.start("--replicaof", "127.0.0.1", str(self.master.port))

    def _start_sentinel(self, folder):
        port = free_port()
        # The rig asks for each failover, so Sentinel must not begin one while a master restarts.
        (folder / "sentinel.conf").write_text(
            f"bind 127.0.0.1\nport {port}\n"
            f"sentinel monitor {MASTER_NAME} 127.0.0.1 {self.master.port} 1\n"
            f"sentinel down-after-milliseconds {MASTER_NAME} 30000\n"
        )
        wait_for(self._is_replicating, "replication")
        command = [REDIS_PROGRAM, "sentinel.conf", "--sentinel"]
        self.callback(kill_group, start_group(command, folder, os.environ, folder / "out"))
        return port

    def _master_port(self):
        return self._sentinel.sentinel_master(MASTER_NAME)["port"]

    def _is_replicating(self):
        with contextlib.suppress(redis.ConnectionError):
            return self._replica.client.info("replication")["master_link_status"] == "up"

    def _can_fail_over(self):
        with contextlib.suppress(redis.ConnectionError):
            known = self._sentinel.sentinel_slaves(MASTER_NAME)
            seen = [(each["flags"], each["master-link-status"]) for each in known]
            return seen == [("slave", "ok")] and self._is_replicating()
