"""Writes the fixtures in v0_1_0/ with the code of release 0.1.0, on a real Redis server.

With redis-server on PATH, from the root of this repository:

    git worktree add --detach ../acctsched-0.1.0 b148778
    python3 -m venv ../acctsched-0.1.0/.venv
    ../acctsched-0.1.0/.venv/bin/pip install --editable ../acctsched-0.1.0
    ../acctsched-0.1.0/.venv/bin/python tests/released/generate.py

It uses that release's internals, so it does not follow later code. Run it only to add a kind of
record: a test that fails on the fixtures means that users' stored data would fail too.

The release's engine runs for twelve one-second steps on a manual clock. Each message gets a process
of its own, so that a handler can really die under its lease. No key is written by hand.
"""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
import traceback
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import redis
from celery.concurrency.prefork import TaskPool
from dumps import dump_keys
from shop import declare

import acctsched
from acctsched import Park, RetryAfter
from acctsched.engine.definitions import publish_definitions
from acctsched.engine.refresh import run_refresh
from acctsched.engine.runtime import Runtime
from acctsched.engine.tick import run_tick
from acctsched.glue.host import CeleryHost
from acctsched.glue.job_tasks import wrap_tasks
from acctsched.store import batches
from acctsched.store.clients import connect
from acctsched.store.connection import Connection
from acctsched.store.workers import note_worker
from acctsched.testing.host import InlineHost

RELEASE_COMMIT = "b148778"
RELEASE = Path(acctsched.__file__).parents[1]
FIXTURES = Path(__file__).parent / "v0_1_0"
START = datetime(2025, 1, 6, 8, 59, 40, tzinfo=UTC)
LAST_SECOND = 12


def at(second):
    return START + timedelta(seconds=second)


class History:
    """What happens to the shop, up to the moment when its workers are stopped for the upgrade."""

    def __init__(self, url):
        self.second = 0
        self.store = Connection(
            connect(url), key_prefix="acctsched", tick=1000, lease=3000, manual_clock=self.now
        )
        self.host = InlineHost(self.now)

    def now(self):
        return int(at(self.second).timestamp() * 1000)

    def play(self):
        self.deploy(reports_every="4s")
        self.add_accounts()
        self.add_jobs()
        for self.second in range(1, LAST_SECOND + 1):
            if self.second == 9:
                self.fleet("ledgers").pause("Closing the books.")
                self.fleet("orders").park(4, "Unpaid invoice.")
                self.fleet("imports").add([10])
                self.fleet("imports").refresh_now(3)
                self.scheduler.pause("paused")
                self.scheduler.set_limit("partner", rate="50/s")
            self.tick()
        self.leave_work_unfinished()

    def add_accounts(self):
        self.fleet("tenants").add(["acme", "007", "zoë & co"])
        self.fleet("devices").add([10, 20, -30, 2**70])
        self.fleet("imports").add([1, 5, 2, 6, 3])
        self.fleet("feeds").add([1, 4])
        # The breaker needs 50 failures in a row.
        self.fleet("prices").add(range(0, 200, 4))
        for name in ("ledgers", "reports", "archives"):
            self.fleet(name).add([1, 2])

    def add_jobs(self):
        scheduler = self.scheduler

        def once(name, second, **options):
            scheduler.schedule(name, "shop.run", at=at(second), args=[name], **options)

        def every(name, interval, **options):
            scheduler.schedule_every(name, "shop.run", interval, args=[name], **options)

        once("one-off", 18, kwargs={"to": "zoë", "tags": [1, None]})
        once("done", 2)
        once("failed", 3)
        once("backing-off", 10, retries=3)
        once("running", 11)
        # The queue takes only a few at a time, so some are sent and the others are ready.
        for number in range(1, 6):
            once(f"burst-{number}", LAST_SECOND)
        every("interval", "5s", max_runs=4)
        every("paused", "5s")
        every("failing", "7s")
        every("untracked", "8s", track=False)
        scheduler.schedule_cron("cron", "shop.run", "0 10 * * *", "Europe/Paris", args=["cron"])

    def refresh(self, fleet, account):
        if fleet == "orders" and account.id == 2 and self.second >= 10:
            raise ValueError("no such shop")
        if fleet == "orders" and account.id == 3 and self.second >= 11:
            raise Park("Token revoked.")
        if fleet == "orders" and account.id == 5 and self.second >= 9:
            raise RetryAfter("10s")
        if fleet == "prices" and self.second == LAST_SECOND:
            raise ConnectionError("provider down")
        if fleet == "imports" and self.second >= 9 and account.id != 2:
            account.checkpoint({"resume": account.id})
            die()
        if fleet == "feeds" and self.second == LAST_SECOND:
            self.ignore_the_timeout_then_die()
        if fleet != "prices":
            account.cursor = {"second": self.second}

    def ignore_the_timeout_then_die(self):
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        while not self.fleet("feeds").status().stuck:
            time.sleep(0.05)
        die()

    def run(self, job):
        if job == "running":
            die()
        if job in ("failed", "failing", "backing-off"):
            raise RuntimeError("disk full")

    def leave_work_unfinished(self):
        self.fleet("orders").add([101])
        self.fleet("orders").refresh_now(6)
        self.scheduler.run_now("running")
        self.scheduler.call_later(0.5, "shop.run", "delayed")
        in_a_process(lambda: self.fleet("tenants").sync(self.list_tenants_then_die()))
        self.deploy(reports_every="6s")
        in_a_process(self.copy_archives_then_die)
        self.announce_worker()

    def list_tenants_then_die(self):
        yield "acme"
        self.fleet("tenants").add(["late"])
        die()

    def copy_archives_then_die(self):
        run = self.store.run

        def run_until_the_swap(script, *bulk, **named):
            return die() if script.endswith("end_copy") else run(script, *bulk, **named)

        self.store.run = run_until_the_swap
        run_refresh(self.runtime, "archives", None, 0)

    def fleet(self, name):
        return self.scheduler.get_fleet(name)

    def deploy(self, **options):
        scheduler = self.scheduler = declare(self.refresh, self.run, lambda: range(1, 8), **options)
        app = scheduler.app
        self.runtime = scheduler._current_runtime = Runtime(
            self.store, self.host, scheduler._fleet_code, scheduler._declared_jobs, scheduler._hooks
        )
        # Queues get the names that a real worker gives them.
        celery_host = CeleryHost(app, scheduler.settings, self.store)
        for name in ("queue_of", "refresh_queue", "task_queues"):
            setattr(self.host, name, getattr(celery_host, name))
        wrap_tasks(app, scheduler._runtime)
        self.host.tasks = lambda: app.tasks
        publish_definitions(self.runtime)

    def announce_worker(self):
        hooks = self.scheduler._worker_hooks
        hooks._worker = SimpleNamespace(pool_cls=TaskPool, concurrency=2, app=self.scheduler.app)
        details = hooks._details() | {"clock": self.now(), "uptime": float(self.second)}
        note_worker(self.store, "celery@old", details)

    def tick(self):
        run_tick(self.runtime)
        messages = list(self.host.messages)
        self.host.messages.clear()
        for message in messages:
            fleet = getattr(message, "keywords", {}).get("name")
            # In the last step, the messages of jobs and of the imports never reach a worker.
            if self.second < LAST_SECOND or fleet not in (None, "imports"):
                self.host.messages.append(message)
                in_a_process(lambda: self.host.run_messages(self.runtime))
                self.host.messages.clear()


def die():
    os._exit(0)


def in_a_process(work):
    if (child := os.fork()) == 0:
        try:
            work()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        die()
    assert os.waitpid(child, 0)[1] == 0


def documented_keys():
    """The first column of the release's table of keys, with its abbreviations written out."""
    table = (RELEASE / "docs/architecture.md").read_text().partition("## Keys")[2]
    for cell in re.findall(r"^\| (`.*?) \|", table, re.MULTILINE):
        first, *others = re.findall(r"`(.+?)`", cell)
        group = re.match(r"(<space>:|jobs:)?", first)[0]
        yield from (first, *(group + other for other in others))


def check_every_kind_is_present(keys):
    patterns = {kind: re.sub(r"<\w+>", ".*", kind) for kind in documented_keys()}
    assert len(patterns) > 40, "The table of keys was not read."
    missing = [
        kind
        for kind, pattern in patterns.items()
        if not any(re.fullmatch(pattern, key, re.DOTALL) for key in keys)
    ]
    assert not missing, f"The store has no {missing}."
    assert any(not key.isprintable() for key in keys), "The store has no copy in progress."


def check_release():
    changes = subprocess.run(["git", "diff", "--quiet", RELEASE_COMMIT, "acctsched"], cwd=RELEASE)
    if changes.returncode:
        sys.exit(f"acctsched was imported from {RELEASE}, which is not at {RELEASE_COMMIT}.")


@contextlib.contextmanager
def redis_server():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as server,
    ):
        try:
            assert any("Ready to accept" in line for line in server.stdout), "Redis did not start."
            yield f"redis://127.0.0.1:{port}/0"
        finally:
            server.kill()


def main():
    check_release()
    # Stored tracebacks and leases would otherwise name this machine and its folders.
    batches._HOST = "old"
    refresh = History.refresh
    refresh.__code__ = refresh.__code__.replace(co_filename="shop.py")
    with redis_server() as url:
        history = History(url)
        history.play()
        keys = dump_keys(redis.Redis.from_url(url, decode_responses=True), "acctsched:{s}:")
        check_every_kind_is_present(keys)
        (FIXTURES / "store.json").write_text(json.dumps(keys, indent=1) + "\n")
        history.scheduler.export(FIXTURES / "backup.jsonl", force=True)


if __name__ == "__main__":
    main()
