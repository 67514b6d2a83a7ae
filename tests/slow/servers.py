"""Production topologies, on free loopback ports."""

import contextlib
import os
import shutil
import socket
import subprocess

import redis

from tests.support.processes import kill_group, start_group
from tests.support.programs import skip_or_fail
from tests.support.servers import RedisServer, free_port
from tests.support.waiting import wait_for

# Debian's command on PATH switches to the system's user and data. This one does not.
_RABBITMQ_FOLDER = "/usr/lib/rabbitmq/bin"


def program(name):
    found = shutil.which(name, path=os.pathsep.join([_RABBITMQ_FOLDER, os.environ["PATH"]]))
    if not found:
        skip_or_fail(f"no {name} on PATH")
    return found


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Authority:
    """A private CA, and a certificate for 127.0.0.1 that it has signed."""

    def __init__(self, folder):
        self.ca, self.certificate, self.key = (
            str(folder / name) for name in ("ca.pem", "server.pem", "server.key")
        )
        ca_key = str(folder / "ca.key")
        request = [program("openssl"), "req", "-x509", "-nodes", "-days", "2", "-newkey", "ec"]
        request += ["-pkeyopt", "ec_paramgen_curve:prime256v1"]
        root = ["-subj", f"/CN={folder.name}", "-keyout", ca_key, "-out", self.ca]
        root += ["-addext", "keyUsage=critical,keyCertSign"]
        leaf = ["-subj", "/CN=server", "-keyout", self.key, "-out", self.certificate]
        leaf += ["-CA", self.ca, "-CAkey", ca_key, "-addext", "subjectAltName=IP:127.0.0.1"]
        leaf += ["-addext", "basicConstraints=CA:FALSE"]
        for options in (root, leaf):
            subprocess.run(request + options, check=True, capture_output=True)

    def redis_options(self, port):
        return (
            *("--tls-port", str(port), "--tls-auth-clients", "no"),
            *("--tls-cert-file", self.certificate, "--tls-key-file", self.key),
            *("--tls-ca-cert-file", self.ca),
        )


class Servers(contextlib.ExitStack):
    """Starts servers, and stops them all on exit."""

    def __init__(self, folders):
        super().__init__()
        self._folders = folders

    def redis(self, *options, password=None):
        if password:
            options += ("--requirepass", password, "--masterauth", password)
        folder = self._folders.mktemp("redis")
        server = RedisServer(folder, "--repl-diskless-sync-delay", "0", *options)
        server.client = redis.Redis.from_url(server.url, password=password)
        return self.enter_context(server)

    def valkey(self):
        port, folder = free_port(), self._folders.mktemp("valkey")
        command = [program("valkey-server"), "--bind", "127.0.0.1"]
        self._start([*command, "--port", str(port), "--save", ""], folder, port)
        return f"redis://127.0.0.1:{port}/0"

    def sentinel(self, master, password, own_password):
        """Watch `master` as "main", and return the port once a replica could take over."""
        port, folder = free_port(), self._folders.mktemp("sentinel")
        (folder / "sentinel.conf").write_text(
            f"bind 127.0.0.1\nport {port}\nrequirepass {own_password}\n"
            f"sentinel monitor main 127.0.0.1 {master.port} 1\n"
            f"sentinel auth-pass main {password}\n"
            # Sentinel pings once a second, so with a shorter limit a sound master can seem down.
            "sentinel down-after-milliseconds main 3000\n"
            "sentinel failover-timeout main 3000\n"
        )
        self._start([master.process.args[0], "sentinel.conf", "--sentinel"], folder, port)
        client = redis.Redis("127.0.0.1", port, password=own_password)
        wait_for(lambda: client.sentinel_slaves("main"), "Sentinel to find the replica")
        return port

    def cluster(self, *options, password=None):
        """Two masters and a replica of the first, which has the slot of our keys."""
        options += ("--cluster-enabled", "yes")
        buses = [free_port() for _ in range(3)]
        nodes = owner, other, replica = [
            self.redis(*options, "--cluster-port", str(bus), password=password) for bus in buses
        ]
        slot = owner.client.execute_command("CLUSTER", "KEYSLOT", "{s}")
        owner.client.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, slot)
        other.client.execute_command("CLUSTER", "ADDSLOTSRANGE", slot + 1, 16383)
        for node, met, bus in zip(nodes, nodes[1:] + nodes[:1], buses[1:] + buses[:1], strict=True):
            node.client.execute_command("CLUSTER", "MEET", "127.0.0.1", met.port, bus)
        wait_for(
            lambda: all(node.client.cluster("INFO")["cluster_state"] == "ok" for node in nodes),
            "the cluster to form",
        )
        owner_id = owner.client.execute_command("CLUSTER", "MYID")
        replica.client.execute_command("CLUSTER", "REPLICATE", owner_id)
        wait_until_replicating(replica)
        return nodes

    def rabbitmq(self, authority):
        """Return its plain port and its TLS port."""
        server, folder = program("rabbitmq-server"), self._folders.mktemp("rabbitmq")
        port, tls_port, mapper_port = free_port(), free_port(), free_port()
        # Started here, as the one that Erlang starts would outlive the test.
        mapper = [program("epmd"), "-address", "127.0.0.1", "-port", str(mapper_port)]
        self._start(mapper, folder, mapper_port)
        (folder / "plugins").write_text("[].")
        (folder / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = 127.0.0.1:{port}\nlisteners.ssl.1 = 127.0.0.1:{tls_port}\n"
            f"ssl_options.certfile = {authority.certificate}\n"
            f"ssl_options.keyfile = {authority.key}\n"
            "distribution.listener.interface = 127.0.0.1\n"
        )
        settings = {
            "HOME": folder,
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": mapper_port,
            "RABBITMQ_NODENAME": "test@localhost",
            "RABBITMQ_DIST_PORT": free_port(),
            "RABBITMQ_CONF_ENV_FILE": folder / "none",
            "RABBITMQ_CONFIG_FILE": folder / "rabbitmq.conf",
            "RABBITMQ_ENABLED_PLUGINS_FILE": folder / "plugins",
            "RABBITMQ_MNESIA_BASE": folder / "data",
            "RABBITMQ_LOG_BASE": folder,
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "-kernel inet_dist_use_interface {127,0,0,1}",
        }
        self._start([server], folder, tls_port, {key: str(each) for key, each in settings.items()})
        return port, tls_port

    def _start(self, command, folder, port, settings=None):
        log = folder / f"{port}.out"
        process = start_group(command, folder, os.environ | (settings or {}), log)
        self.callback(kill_group, process)
        wait_for(lambda: process.poll() is not None or is_listening(port), command[0], 90)
        assert process.poll() is None, log.read_text()


def wait_until_replicating(replica):
    wait_for(lambda: replica.client.info().get("master_link_status") == "up", "replication")
