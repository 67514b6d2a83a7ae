"""The two Celery tasks. Their arguments and results are what Flower shows."""

import inspect
from collections.abc import Callable
from typing import Any

from celery import Celery

from acctsched.engine.refresh import run_refresh
from acctsched.engine.runtime import Runtime
from acctsched.engine.tick import run_tick
from acctsched.errors import InvalidInput
from acctsched.glue.beat import TICK_TASK
from acctsched.glue.host import REFRESH_TASK

# How often workers that lack its handler pass a wake-up on, before the next tick takes over.
_MOST_PASSES = 8


def add_tasks(app: Celery, runtime: Callable[[], Runtime]) -> None:
    options: dict[str, Any] = {"shared": False, "ignore_result": True, "rate_limit": None}

    @app.task(name=TICK_TASK, **options)
    def tick(alarm: int | None = None) -> dict[str, Any]:
        done = run_tick(runtime(), from_beat=alarm is None, alarm=alarm)
        return {"step": done.step, "slots": done.slots, "jobs": len(done.jobs)}

    # Acknowledged late so that a busy process does not also hold a wake-up that a free one needs.
    @app.task(name=REFRESH_TASK, bind=True, acks_late=True, **options)
    def refresh(task: Any, fleet: str, slot: int | None = None, ticket: int = 0) -> dict[str, Any]:
        if tally := run_refresh(runtime(), fleet, slot, ticket):
            return tally.result()
        if task.request.retries < _MOST_PASSES and not task.request.called_directly:
            task.signature_from_request(retries=task.request.retries + 1).apply_async()
        return {"fleet": fleet, "slot": slot, "skipped": "this worker lacks the fleet's handler"}


def task_of(app: Celery, job: str, target: Callable[..., Any]) -> Any:
    """The Celery task for a function that a job declares, which may be one already."""
    if not inspect.isfunction(target):
        return target
    if not target.__name__.isidentifier():
        raise InvalidInput("Celery cannot make a task of a lambda. Define the job with def.")
    name = app.gen_task_name(target.__name__, target.__module__)
    if name in app._tasks:  # type: ignore[attr-defined]
        # Functions made in a loop share a name, and Celery would run the first for them all.
        name = f"{name}[{job}]"
    return app.task(name=name, shared=False)(target)
