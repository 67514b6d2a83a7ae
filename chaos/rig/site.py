"""Redis, with beats and workers that are started again whenever they exit."""

import contextlib
import os
import secrets
import threading
import time
from dataclasses import dataclass, field
from typing import NamedTuple

import psutil

from chaos import ledger, plan
from chaos.rig.exits import Exits
from chaos.rig.replicated_redis import ReplicatedRedis
from tests.support.collectors import Collector
from tests.support.deployment import CHECKOUT, Deployment
from tests.support.processes import family
from tests.support.relay import Link
from tests.support.waiting import wait_for

WORKERS, PROCESSES = 3, 4
STAGING_PROCESSES = 2
# Each one's module and beats. Two plain beats would send everything twice.
CONTENDERS = {
    "acctsched": ("shop", 2),
    "beat": ("plain_beat", 1),
    "beat-late": ("plain_beat", 1),
    "redbeat": ("red_beat", 2),
    "redbeat-late": ("red_beat", 2),
}


class Links(NamedTuple):
    """One process's two ways to the same Redis, so that either can fail alone."""

    broker: Link
    store: Link

    def variables(self):
        broker, store = (f"sentinel://127.0.0.1:{link.port}/0" for link in self)
        return {
            "CELERY_BROKER_URL": broker,
            "ACCTSCHED_REDIS_URL": f"{store}?master_name={plan.MASTER_NAME}",
        }


@dataclass(eq=False)
class Service:
    role: str
    links: Links
    environment: str = plan.MAIN
    # It outlives the process, as a persistent beat's file must.
    name: str = field(default_factory=lambda: secrets.token_hex(4))
    process: object = None
    # Its process and that one's children, as last seen.
    pids: list = field(default_factory=list)
    stays_down: bool = False
    # The processes that deploys have told to stop. They use its links until they have.
    retired: list = field(default_factory=list)


class Site(contextlib.ExitStack):
    def __init__(self, folder, contender, broken_guarantee=None):
        super().__init__()
        module, beats = CONTENDERS[contender]
        self.app, self.release, self.ledger = f"chaos.workloads.{module}", 0, folder / "calls.jsonl"
        self.redis = self.enter_context(ReplicatedRedis(folder))
        self.collectors = {
            name: self.enter_context(Collector()) for name in ("Sentry", "OpenTelemetry")
        }
        self.links, self.broker_links = [], []
        own_links = self._new_links()
        self._deployment = self.enter_context(Deployment(folder, own_links.broker.url))
        self._env = self._deployment.env | own_links.variables()
        self._env |= {
            "no_proxy": "127.0.0.1",
            "PYTHONPATH": str(CHECKOUT),
            "ACCTSCHED_LEASE": f"{plan.LEASE}s",
            "CHAOS_CONTENDER": contender,
            "CHAOS_LEDGER": str(self.ledger),
            "CHAOS_BEGAN": str(int(time.time())),
            "CHAOS_BREAK": str(broken_guarantee or ""),
        }
        os.environ.update(self._env)
        self.workers = [Service("worker", self._new_links()) for _ in range(WORKERS)]
        self.beats = [Service("beat", self._new_links()) for _ in range(beats)]
        self._staging, self._exits = [], Exits()
        self._lock, self._closing = threading.RLock(), threading.Event()

    def open(self):
        for work in (self._supervise, self._exits.note_until):
            thread = threading.Thread(target=work, args=[self._closing])
            thread.start()
            self.callback(thread.join)
        self.callback(self._closing.set)
        wait_for(lambda: all(map(self.is_ready, self.workers)), "the workers", 90)

    def open_staging(self):
        worker, beat = (Service(r, self._new_links(), plan.STAGING) for r in ("worker", "beat"))
        self._staging = [worker, beat]
        wait_for(lambda: self.is_ready(worker), "the second environment's worker", 90)

    def command_line(self, *arguments):
        """Runs acctsched's own command on the main environment."""
        command = ("-m", "acctsched", "-A", self.app, *arguments)
        return self._deployment.run(*command, env=self._env, timeout=60)

    def is_ready(self, service):
        process = service.process
        return process and process.poll() is None and " ready." in self._deployment.output(process)

    def pids_of(self, service):
        with self._lock:
            service.pids = _pids(service.process) or service.pids
            return service.pids

    def pids_on_links(self, service):
        return [*self.pids_of(service), *(pid for old in service.retired for pid in _pids(old))]

    def kill(self, service, stay_down=False):
        """Returns the ids of the processes that it had."""
        with self._lock:
            pids, service.stays_down = self.pids_of(service), stay_down
            if service.process:
                self._deployment.kill(service.process)
            service.process = None
            return pids

    def replace(self, service):
        """As a deploy does: start the new worker, then ask the old one to stop."""
        with self._lock:
            old = service.process
            service.retired += [old] if old else []
            self._start(service)
        with contextlib.suppress(AssertionError):  # another fault may keep it from starting
            wait_for(lambda: self.is_ready(service), "the new worker", 8)
        if old:
            old.terminate()

    def _new_links(self):
        links = Links(self.redis.new_link(), self.redis.new_link())
        self.links += links
        self.broker_links.append(links.broker)
        for link in links:
            self.callback(link.close)
        return links

    def _supervise(self, stop):
        while not stop.wait(0.2):
            for service in self.workers + self.beats + self._staging:
                with self._lock:
                    self._look_after(service)

    def _look_after(self, service):
        if service.process and service.process.poll() is not None:
            kind, pids = f"{service.role} exited", self.kill(service)
            began = time.time() - 0.3
            ledger.note("fault", kind=kind, began=began, pids=pids, owner=service.environment)
        if service.process is None and not service.stays_down:
            self._start(service)
        self._exits.watch(self.pids_on_links(service))

    def _start(self, service):
        self._deployment.env = self._env | service.links.variables()
        self._deployment.env |= {
            "CHAOS_ENVIRONMENT": service.environment,
            "CHAOS_RELEASE": str(self.release),
            "CHAOS_SENTRY_DSN": self.collectors["Sentry"].sentry_dsn,
            "CHAOS_OTLP_URL": self.collectors["OpenTelemetry"].otlp_traces_url,
        }
        if service.role == "worker":
            processes = PROCESSES if service.environment == plan.MAIN else STAGING_PROCESSES
            options = ["-c", str(processes), "-n", f"{service.environment}@{secrets.token_hex(4)}"]
            options += ["--without-mingle", "--without-gossip"]
        else:
            options = ["--schedule", f"beat-{service.name}"]
        command = ("celery", "-A", self.app, service.role, "-l", "info", *options)
        service.process, service.pids = self._deployment.start(*command), []


def _pids(process):
    with contextlib.suppress(psutil.Error):
        if process and process.poll() is None:
            return [each.pid for each in family(process)]
    return []
