"""acctsched's Celery tasks. Their arguments and results are what Flower shows."""

import inspect
from collections.abc import Callable
from typing import Any

from celery import Celery, signals

from acctsched.celery_integration.batches import Batch
from acctsched.celery_integration.internals import (
    Receiver,
    ahead_of_prefetched,
    default_receiver,
    is_registered,
    receiver_of,
)
from acctsched.celery_integration.job_tasks import wrap_task
from acctsched.celery_integration.late_reruns import rerun_in_tick
from acctsched.celery_integration.masking import mask_celery_output
from acctsched.celery_integration.names import (
    BATCH_TASK,
    REFRESH_TASK,
    REPLACED_TASK,
    RERUN_HEADER,
    RUN_TASK,
    TARGET_HEADER,
    TICK_TASK,
)
from acctsched.celery_integration.receipt import add_receipt
from acctsched.celery_integration.replacements import end_replacement
from acctsched.celery_integration.sending import rename_job_message, set_task_name
from acctsched.control.tick import Tick, run_tick
from acctsched.errors import InvalidInput
from acctsched.events.delivery import deliver_in_background, listener_of
from acctsched.fleets.refresh.task import run_refresh
from acctsched.fleets.refresh.wakeups import Wakeups
from acctsched.jobs.definition import LISTENER_PREFIX
from acctsched.jobs.messages import RunRef
from acctsched.runtime.host import Runtime
from acctsched.runtime.outbox import logger
from acctsched.storage.brief_outages import retry_briefly

# Workers that lack a handler or listener forward its message at most this many times.
_MOST_PASSES = 8
# With no limit of its own, a tick would get the one that the app meant for its other tasks.
_TICK_LIMITS = {"soft_time_limit": 600, "time_limit": 660}


def own_task_options(**attributes: Any) -> dict[str, Any]:
    """Return options for `app.task` that the app's defaults and annotations cannot change."""
    fixed = {
        "ignore_result": True,
        "rate_limit": None,
        "expires": None,
        "autoretry_for": (),
        "reject_on_worker_lost": False,
        "retry_on_worker_lost": False,
    } | attributes

    def on_bound(task_class: Any, app: Celery) -> None:
        """Celery calls this after it has applied the app's defaults and annotations."""
        super(task_class, task_class).on_bound(app)
        for name, value in fixed.items():
            setattr(task_class, name, value)

    return {"shared": False, "on_bound": classmethod(on_bound)}


def add_tasks(app: Celery, runtime: Callable[[], Runtime]) -> None:
    signals.before_task_publish.connect(rename_job_message)
    mask_celery_output()
    _add_job_tasks(app, runtime)

    @app.task(
        name=TICK_TASK,
        bind=True,
        **own_task_options(acks_late=False, Strategy=staticmethod(_receive_ticks), **_TICK_LIMITS),
    )
    def tick(task: Any, alarm: int | None = None) -> dict[str, Any]:
        with_reruns: list[Wakeups] = []

        def run(is_repeat: bool) -> Tick:
            return run_tick(
                runtime(),
                from_beat=alarm is None,
                alarm=alarm,
                is_repeat=is_repeat,
                on_late_reruns=with_reruns.extend,
            )

        done = retry_briefly(runtime().store, run)
        result = {"step": done.step, "slots": done.slots, "jobs": len(done.jobs)}
        if summary := rerun_in_tick(runtime(), task, with_reruns):
            result["reruns"] = summary.result()
        return result

    # It is acknowledged late, so that a busy process does not prefetch what a free one could run.
    @app.task(name=REFRESH_TASK, bind=True, **own_task_options(acks_late=True))
    def refresh(task: Any, fleet: str, slot: int | None = None, ticket: int = 0) -> dict[str, Any]:
        if summary := run_refresh(runtime(), fleet, slot, ticket):
            return summary.result()
        _pass_on(task)
        return {"fleet": fleet, "slot": slot, "skipped": "this worker lacks the fleet's handler"}


def _pass_on(task: Any) -> None:
    """Send the current message again, in the hope of a worker that has its code."""
    if task.request.retries < _MOST_PASSES and not task.request.called_directly:
        task.signature_from_request(retries=task.request.retries + 1).apply_async()


def _add_job_tasks(app: Celery, runtime: Callable[[], Runtime]) -> None:
    def receive_runs(carrier: Any, worker_app: Celery, consumer: Any) -> Receiver:
        """Hands a job's message to its own task, which is first made to claim the run."""
        receive_own = default_receiver(carrier, worker_app, consumer)

        def receive(message: Any, body: Any, *callbacks: Any) -> object:
            name = message.headers.get(TARGET_HEADER, RUN_TASK)
            set_task_name(message.headers, body, name)
            if task := worker_app.tasks.get(name):
                wrap_task(worker_app, task, runtime, consumer.hostname)
            add_receipt(message, task, consumer)
            receiver = receive_own if name == RUN_TASK else receiver_of(consumer, name)
            return _with_rerun_first(consumer, message, receiver)(message, body, *callbacks)

        return receive

    @app.task(name=RUN_TASK, **own_task_options(Strategy=staticmethod(receive_runs)))
    def run() -> None:
        raise InvalidInput(f"{RUN_TASK} only carries the runs of jobs. Use `scheduler.run_now`.")

    @app.task(
        name=BATCH_TASK,
        bind=True,
        **own_task_options(acks_late=False, Strategy=staticmethod(_receive_batches)),
    )
    def batch(carrier: Any, name: str, ref: str) -> dict[str, Any]:
        if listener := listener_of(runtime(), name):
            deliver_in_background(runtime(), listener, name, RunRef.load(ref))
            return {"task": name}
        if name.startswith(LISTENER_PREFIX):
            _pass_on(carrier)
            return {"task": name, "skipped": "this worker lacks the listener"}
        if task := carrier.app.tasks.get(name):
            wrap_task(carrier.app, task, runtime, carrier.request.hostname)
        return {"task": name, "runs": Batch(runtime(), carrier.request, task, ref).run()}

    @app.task(name=REPLACED_TASK, **own_task_options())
    def replaced(*given: Any, run: dict[str, str], failed: bool = False) -> None:
        end_replacement(runtime(), run, failed=failed, given=given)


def _with_rerun_first(consumer: Any, message: Any, receiver: Receiver) -> Receiver:
    """A rerun goes first, as it has waited once, and a second wait could cost its job a turn."""
    is_rerun = message.headers.pop(RERUN_HEADER, False)
    return ahead_of_prefetched(consumer, receiver) if is_rerun else receiver


def _receive_batches(carrier: Any, app: Celery, consumer: Any) -> Receiver:
    receive = default_receiver(carrier, app, consumer)

    def receive_batch(message: Any, *rest: Any) -> object:
        add_receipt(message, app.tasks.get(message.headers.get(TARGET_HEADER, "")), consumer)
        return receive(message, *rest)

    return receive_batch


def _receive_ticks(task: Any, app: Celery, consumer: Any) -> Receiver:
    """On quorum queues a waiting alarm would use up the prefetch, so it is acknowledged at once."""
    receive = default_receiver(task, app, consumer)

    def receive_tick(message: Any, body: Any, ack: Any, reject: Any, callbacks: Any) -> object:
        if message.headers.get("eta") and _has_quorum_queues(app):
            ack(logger, consumer.connection_errors)
            ack = reject = lambda *_: None
        return receive(message, body, ack, reject, callbacks)

    return receive_tick


def _has_quorum_queues(app: Any) -> bool:
    arguments = (queue.queue_arguments or {} for queue in app.amqp.queues.values())
    return any(each.get("x-queue-type") == "quorum" for each in arguments)


def task_of(app: Celery, job: str, target: Callable[..., Any]) -> Any:
    """The Celery task for a function that a job declares, which may be one already."""
    if not inspect.isfunction(target):
        return target
    if not target.__name__.isidentifier():
        raise InvalidInput("Celery cannot make a task of a lambda. Define the job with def.")
    name = app.gen_task_name(target.__name__, target.__module__)
    if is_registered(app, name):
        # Functions made in a loop share a name, and Celery would run the first for them all.
        name = f"{name}[{job}]"
    return app.task(name=name, shared=False)(target)
