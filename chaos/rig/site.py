"""A durable Redis, with beats and workers that are started again whenever they exit."""

import contextlib
import os
import secrets
import threading
import time
from dataclasses import dataclass, field

import psutil

from chaos import ledger, plan
from chaos.rig.link import Link
from tests.support.deployment import CHECKOUT, Deployment
from tests.support.servers import RedisServer
from tests.support.waiting import wait_for

WORKERS, PROCESSES = 3, 4
DURABLE = ("--appendonly", "yes", "--appendfsync", "always")
# Each one's module and beats. Two plain beats would send everything twice.
CONTENDERS = {
    "acctsched": ("shop", 2),
    "beat": ("plain_beat", 1),
    "beat-late": ("plain_beat", 1),
    "redbeat": ("red_beat", 2),
    "redbeat-late": ("red_beat", 2),
}


@dataclass(eq=False)
class Service:
    role: str
    link: Link
    process: object = None
    # Its process and that one's children, as last seen.
    pids: list = field(default_factory=list)
    held_until: float = 0
    # The processes that deploys have told to stop. They use its link until they have.
    retired: list = field(default_factory=list)


class Site(contextlib.ExitStack):
    def __init__(self, folder, contender, broken_guarantee=None):
        super().__init__()
        module, beats = CONTENDERS[contender]
        self.app, self.release, self.ledger = f"chaos.workloads.{module}", 0, folder / "calls.jsonl"
        self.redis = self.enter_context(RedisServer(folder, *DURABLE))
        self.own_link = Link(self.redis.port)
        self._deployment = self.enter_context(Deployment(folder, self.own_link.url))
        self._deployment.env |= {
            "PYTHONPATH": str(CHECKOUT),
            "ACCTSCHED_LEASE": f"{plan.LEASE}s",
            "CHAOS_CONTENDER": contender,
            "CHAOS_LEDGER": str(self.ledger),
            "CHAOS_BEGAN": str(int(time.time())),
            "CHAOS_BREAK": str(broken_guarantee or ""),
        }
        os.environ.update(self._deployment.env)
        self.workers = [Service("worker", Link(self.redis.port)) for _ in range(WORKERS)]
        self.beats = [Service("beat", Link(self.redis.port)) for _ in range(beats)]
        self.links = [self.own_link, *(each.link for each in self.workers + self.beats)]
        for link in self.links:
            self.callback(link.close)
        self._lock, self._closing = threading.RLock(), threading.Event()

    def open(self):
        supervisor = threading.Thread(target=self._supervise)
        supervisor.start()
        self.callback(supervisor.join)
        self.callback(self._closing.set)
        wait_for(lambda: all(map(self.is_ready, self.workers)), "the workers", 90)

    def is_ready(self, service):
        process = service.process
        return process and process.poll() is None and " ready." in self._deployment.output(process)

    def pids_of(self, service):
        with self._lock:
            service.pids = _family(service.process) or service.pids
            return service.pids

    def pids_on_link(self, service):
        return [*self.pids_of(service), *(pid for old in service.retired for pid in _family(old))]

    def kill(self, service, stay_down=0.0):
        """Returns the ids of the processes that it had."""
        with self._lock:
            pids, service.held_until = self.pids_of(service), time.time() + stay_down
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

    def _supervise(self):
        while not self._closing.wait(0.2):
            for service in self.workers + self.beats:
                with self._lock:
                    self._look_after(service)

    def _look_after(self, service):
        if service.process and service.process.poll() is not None:
            pids = self.kill(service)
            ledger.note("fault", kind=f"{service.role} exited", began=time.time() - 0.3, pids=pids)
        if service.process is None and time.time() >= service.held_until:
            self._start(service)
        self.pids_of(service)

    def _start(self, service):
        env = self._deployment.env
        env |= {"CELERY_BROKER_URL": service.link.url, "CHAOS_RELEASE": str(self.release)}
        options = []
        if service.role == "worker":
            options = ["-c", str(PROCESSES), "-n", secrets.token_hex(4)]
            options += ["--without-mingle", "--without-gossip"]
        command = ("celery", "-A", self.app, service.role, "-l", "info", *options)
        service.process, service.pids = self._deployment.start(*command), []


def _family(process):
    with contextlib.suppress(psutil.Error):
        if process and process.poll() is None:
            return [process.pid, *(child.pid for child in psutil.Process(process.pid).children())]
    return []
