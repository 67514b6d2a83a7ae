"""The rates of other ways to refresh accounts, each on two worker processes."""

import asyncio
import contextlib
import importlib
import sys
import time
from datetime import UTC, datetime

from benchmarks.rig import median_of, quiet_worker
from benchmarks.workloads.ledger import Ledger, ids


def workload(name):
    """Workloads read their settings when imported, so each rig needs a fresh import."""
    module = f"benchmarks.workloads.{name}"
    sys.modules.pop(module, None)
    return importlib.import_module(module)


def rate(count, start):
    return median_of(lambda: count / Ledger().time_until_all(count, lambda: start(ids(count))))


@contextlib.contextmanager
def plain_celery(deployment, *options, **named):
    worker = quiet_worker(deployment, *options, app="benchmarks.workloads.plain_celery", **named)
    try:
        yield workload("plain_celery")
    finally:
        deployment.kill(worker)


def careful_batch_rate(deployment):
    with plain_celery(deployment) as plain:
        return rate(500_000, lambda some: plain.send_in_batches(plain.careful_batch, some))


def other_celery_rates(deployment):
    with plain_celery(deployment) as plain:

        def send_chunks(some):
            plain.one.chunks(zip(some, strict=True), 1000).apply_async()

        return {
            "Celery, a task per account": rate(5000, lambda some: plain.send_each(plain.one, some)),
            "Celery chunks(ids, 1000)": rate(200_000, send_chunks),
            "bare loop": rate(3_000_000, lambda some: plain.send_in_batches(plain.bare_loop, some)),
        }


def dramatiq_rate(deployment):
    peer = workload("dramatiq_peer")
    deployment.env["dramatiq_queue_prefetch"] = "500"
    worker = deployment.start("dramatiq", peer.__name__, "--processes", "2", "--threads", "8")
    deployment.wait_for_output(worker, "ready for action")

    def send(some):
        for each in some:
            peer.one.send(each)

    try:
        return rate(10_000, send)
    finally:
        deployment.kill(worker)


@contextlib.contextmanager
def _docket(deployment, concurrency=150):
    peer = workload("docket_peer")
    workers = peer.start_workers(deployment, concurrency)
    try:
        yield peer
    finally:
        for worker in workers:
            deployment.kill(worker)


def docket_rate(deployment, concurrency=150, wait=0):
    with _docket(deployment, concurrency) as peer:
        return rate(10_000, lambda some: asyncio.run(peer.add_each(some, wait)))


def docket_perpetual_rate(deployment):
    """Time tasks that each schedule their own next run."""
    with _docket(deployment) as peer:
        return rate(10_000, lambda some: asyncio.run(peer.add_each(some, task=peer.perpetual)))


def docket_due_rate(deployment, count):
    """Time tasks that were all scheduled beforehand, from their due instant."""
    with _docket(deployment) as peer:

        def schedule():
            due = time.time() + 1 + count / 3000
            asyncio.run(peer.add_each(ids(count), when=datetime.fromtimestamp(due, UTC)))
            assert time.time() < due
            return due

        return count / Ledger().time_until_all(count, schedule)
