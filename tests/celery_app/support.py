"""A user's own Celery app, with Celery's default settings, on real workers."""

import json
import textwrap

import celery
import psutil
import pytest

from tests.support.waiting import wait_for

_HEADER = """
import asyncio, logging, os, signal, sys, threading, time
from celery import Celery, Task, signals
from acctsched import *
from ledger import note

app = Celery({name!r})
scheduler = Scheduler(app)

def wait_for_file(name):
    while not os.path.exists(name):
        time.sleep(0.02)

async def await_file(name):
    while not os.path.exists(name):
        await asyncio.sleep(0.02)
"""


def from_celery(major, minor):
    is_older = celery.VERSION[:2] < (major, minor)
    return pytest.mark.skipif(is_older, reason=f"Celery has this from {major}.{minor}")


class OwnApp:
    def __init__(self, deployment, source, name="shop"):
        self._deployment, self.name = deployment, name
        deployment.write(name, _HEADER.format(name=name) + textwrap.dedent(source))

    def start(self, *options, processes=2):
        """Start a worker and beat, and return the worker."""
        self._deployment.start("celery", "-A", self.name, "beat", "-s", f"{self.name}-beat")
        return self.worker(*options, processes=processes)

    def worker(self, *options, processes=2):
        return self._deployment.worker(*options, app=self.name, module=None, processes=processes)

    def evaluate(self, expression):
        """Its value in a new process that has imported the app."""
        value = f"json.dumps({expression}, default=str)"
        code = f"from {self.name} import *; import json; print({value})"
        ended = self._deployment.run("-c", code)
        assert ended.returncode == 0, ended.stderr
        return json.loads(ended.stdout.splitlines()[-1])

    def command(self, words):
        return self._deployment.run("-m", "acctsched", "-A", self.name, *words.split())

    def wait_until_unhealthy(self, text):
        def fails_with_text():
            health = self.command("health")
            return health.returncode == 1 and text in health.stdout

        wait_for(fails_with_text, f"health to fail with {text!r}", 60)


def wait_for_steps(scheduler, count):
    """Until ticks have run for so many more steps."""
    end = scheduler.now + count * scheduler.settings.tick
    wait_for(lambda: (last := scheduler.status().last_tick) and last > end, f"{count} steps", 60)


def wait_for_exit(pid):
    wait_for(lambda: not psutil.pid_exists(pid), f"process {pid} to exit")
