"""Follows a job's task through `self.replace`, so that its run gets the replacement's outcome."""

import contextlib
from collections.abc import Iterator
from typing import Any

from celery.utils.functional import maybe_list

from acctsched.celery_integration.names import REPLACED_TASK
from acctsched.celery_integration.routing import tick_queue_of
from acctsched.jobs.messages import publish
from acctsched.jobs.run import JobRun, failure_details
from acctsched.runtime.host import Runtime
from acctsched.storage.connection import by_name


@contextlib.contextmanager
def reporting_replacement(task: Any, job_run: JobRun) -> Iterator[None]:
    """Add two links to the request, which `task.replace` hands on to the replacement."""
    app, request, claim = task.app, task.request, job_run.claim
    run = {"run_id": claim.run_id, "name": claim.name, "task_id": job_run.task_id}
    queue = tick_queue_of(app)
    on_success = app.signature(REPLACED_TASK, kwargs={"run": run}, queue=queue, immutable=True)
    on_failure = app.signature(REPLACED_TASK, kwargs={"run": run, "failed": True}, queue=queue)
    own_links = request.callbacks, request.errbacks
    request.callbacks = [*(maybe_list(request.callbacks) or ()), on_success]
    request.errbacks = [*(maybe_list(request.errbacks) or ()), on_failure]
    try:
        yield
    finally:
        request.callbacks, request.errbacks = own_links


def end_replacement(
    runtime: Runtime, run: dict[str, str], *, failed: bool, given: tuple[Any, ...]
) -> None:
    """Record a replacement's outcome.

    `given` is what Celery passes to an error link. It has the exception only if that was raised in
    this process.
    """
    error = next((each for each in given if isinstance(each, BaseException)), None)
    details = failure_details(error) if error else {"error": "Its replacement failed."}
    reply = runtime.store.run("jobs/end_replacement", **run, **(details if failed else {}))
    publish(runtime, by_name(reply)["sends"])
