"""Every use of what Celery, kombu and billiard do not document, for Celery 5.3 to 5.7.

tests/celery_app/test_internals.py has a test for each, which fails if upstream changes it.
Those that follow the main loop are tested in tests/processes/test_probe.py, the order of
prefetched tasks in tests/celery_app/test_outages.py, and the pool's exit in test_shutdown.py there.
"""

import contextlib
import functools
import logging
import sys
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NoReturn
from weakref import WeakKeyDictionary, WeakMethod

import billiard
import orjson
from billiard import common as billiard_common
from billiard import pool as billiard_pool
from celery import Celery, Task, current_app
from celery.app import trace
from celery.app.routes import MapRoute
from celery.app.task import Context
from celery.concurrency import solo
from celery.utils.imports import symbol_by_name
from celery.worker import state, strategy
from kombu import Message
from kombu.transport.virtual import QoS

# Takes a message, its body, the callbacks that acknowledge and reject it, and further callbacks.
Receiver = Callable[..., object]
Around = Callable[[], contextlib.AbstractContextManager[object]]

LONGEST_RECONNECTION_WAIT = 30
_ALL_RESULTS = 2**31 - 1


def is_registered(app: Celery, task_name: str) -> bool:
    """Whether the app has this task. Unlike `app.tasks`, this does not finalize the app."""
    return task_name in app._tasks  # type: ignore[attr-defined]


def real_current_app() -> Celery:
    app: Celery = current_app._get_current_object()  # type: ignore[attr-defined]
    return app


def routed_options(app: Any, task_name: str, options: dict[str, Any]) -> dict[str, Any]:
    """The options with which `apply_async` would send a task, if its arguments are ignored."""
    task = app.tasks.get(task_name)
    options = (task._get_exec_options() if task else {}) | options
    return dict(app.amqp.router.route(options, task_name, (), {}, task))


def has_fixed_routes(app: Any) -> bool:
    """Whether a task always goes to one queue. A router function may choose by the arguments."""
    return all(type(each) is MapRoute for each in app.amqp.router.routes)


def has_custom_messaging(task: Any) -> bool:
    """Whether the task or its app has its own code for sending or receiving a message."""
    return (
        (task.Request, task.Strategy) != (Task.Request, Task.Strategy)
        or getattr(task.apply_async, "__func__", None) is not Task.apply_async
        or getattr(task.app.send_task, "__func__", None) is not Celery.send_task
    )


def count_receivers(signal: Any) -> int:
    return len(signal.receivers)


def app_wide_soft_limits(app: Any) -> set[float | None]:
    """The soft time limits that a task may have without asking for one."""
    annotations = (each.annotate_any() or {} for each in app.annotations)
    return {app.conf.task_soft_time_limit, *(each.get("soft_time_limit") for each in annotations)}


def has_own_call(task: Any) -> bool:
    """Whether a worker calls the task's `__call__` rather than its `run`."""
    return bool(trace.task_has_custom(task, "__call__"))


def rebuild_tracer(task: Any, app: Celery, hostname: str | None) -> None:
    """A worker calls a task through a tracer, which keeps the `run` that it was built with."""
    task.__trace__ = trace.build_tracer(task.name, task, app.loader, hostname, app=app)


def trace_eagerly(task: Any, args: Any, kwargs: Any, request: dict[str, Any]) -> object:
    """Run a task here, and return its result or exception. `task.apply` would run retries too."""
    tracer: Any = trace.build_tracer(task.name, task, eager=True, app=task.app)
    traced = tracer(request["id"], args, kwargs, request)
    return traced.info.retval if traced.info else traced.retval


def trace_run(task: Any, request: dict[str, Any]) -> Any:
    """Execute a task as a pool process does.

    After a success, the result has `retstr` and `runtime`, and no `info`. Otherwise `info` has the
    `state` and the exception as its `retval`, and the result's own `retval` has the `traceback`.
    """
    arguments = request["id"], request["args"], request["kwargs"], request
    return trace.trace_task(task, *arguments, app=task.app, hostname=request["hostname"])


def store_failure(task: Any, request: dict[str, Any], error: Exception) -> None:
    """Store the result and call the error links, as a worker does for a task that it has lost."""
    is_stored = not request["ignore_result"] or task.store_errors_even_if_ignored
    task.backend.mark_as_failure(
        request["id"], error, request=Context(request), store_result=is_stored
    )


def message_parts(app: Any, name: str, **options: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the headers of a task's message, and the links that its body has for the request."""
    message = app.amqp.create_task_message("", name, **options)
    return message.headers, message.body[2]


def publish_events(app: Any, hostname: str, events: list[dict[str, Any]]) -> None:
    """Publish task events in one message, as a worker does those that it has buffered."""
    with app.producer_or_acquire() as producer:
        dispatcher = app.events.Dispatcher(
            producer.connection, hostname=hostname, enabled=False, buffer_while_offline=False
        )
        # Celery's receivers always accept JSON, and orjson saves a tenth of a quick run's time.
        producer.publish(
            orjson.dumps(events, default=str),
            content_type="application/json",
            content_encoding="utf-8",
            routing_key="task.multi",
            exchange=dispatcher.exchange.name,
            declare=[dispatcher.exchange],
            headers=dispatcher.headers,
            delivery_mode=dispatcher.delivery_mode,
        )


def sends_task_events(consumer: Any) -> bool:
    """Whether the worker sends task events. Flower can turn them on, whatever the settings say."""
    dispatcher = consumer.event_dispatcher
    return bool(dispatcher and dispatcher.enabled and "task" in (dispatcher.groups or ["task"]))


def pool_options(consumer: Any) -> dict[str, Any]:
    """Return the pool's options, such as `timeout`, `soft_timeout` and `maxtasksperchild`."""
    return dict(consumer.pool.options)


def task_logger() -> logging.Logger:
    """Return the logger of tasks' outcomes. Each of its records has a dict as its `args`."""
    return logging.getLogger(trace.__name__)


def on_receipt_logged(change: Callable[[dict[str, Any], Any], None]) -> None:
    """`change` gets the fields of each "received" log record, and the request that it is about."""

    def change_fields(record: logging.LogRecord) -> bool:
        # The record is logged before any signal, so only the logging frame has the request.
        frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
        receiving = next((each for each in frames if each.f_globals is vars(strategy)), None)
        if receiving and isinstance(record.args, dict) and "req" in receiving.f_locals:
            change(record.args, receiving.f_locals["req"])
        return True

    logging.getLogger(strategy.__name__).addFilter(change_fields)


def on_resending(task: Any, change: Callable[[Any, Any], None]) -> None:
    """`change` gets the signature of each retry before it is sent, and the request."""
    make_signature = task.signature_from_request

    @functools.wraps(make_signature)
    def make_and_change(request: Any = None, *args: Any, **options: Any) -> Any:
        signature = make_signature(request, *args, **options)
        change(signature, task.request if request is None else request)
        return signature

    vars(task)["signature_from_request"] = make_and_change


def on_task_event(request: Any, change: Callable[[dict[str, Any]], None]) -> None:
    """`change` gets the fields of each event that a worker sends after it has received a task."""
    # A strong reference would leave each request and its body to the cycle collector.
    send_event = WeakMethod(request.send_event)

    def change_and_send(kind: str, **fields: Any) -> None:
        change(fields)
        if send := send_event():
            send(kind, **fields)

    request.send_event = change_and_send


def batched(producer: Any) -> contextlib.AbstractContextManager[object]:
    """Pipelines what the producer publishes. Before kombu 5.7, each message goes by itself."""
    return producer.batch() if hasattr(producer, "batch") else contextlib.nullcontext()


def default_receiver(task: Any, app: Any, consumer: Any) -> Receiver:
    """What the worker would do with the task's messages if it had no `Strategy` of its own."""
    receiver: Receiver = symbol_by_name(app.Task.Strategy)(task, app, consumer)
    return receiver


def receiver_of(consumer: Any, task_name: str) -> Receiver:
    """What the worker does with a message for this task, which it may not know."""

    def refuse(message: Any, *_: object) -> None:
        # Celery logs the body that it is given, and a job's arguments can hold secrets.
        consumer.on_unknown_task("(not shown)", message, KeyError(task_name))

    receiver: Receiver = consumer.strategies.get(task_name, refuse)
    return receiver


def ahead_of_prefetched(consumer: Any, receiver: Receiver) -> Receiver:
    """Put a task that `receiver` accepts before those that wait for a prefork process."""
    semaphore = getattr(consumer.controller, "semaphore", None)
    waiting: deque[Any] = getattr(semaphore, "_waiting", deque())

    def receive_first(*args: Any) -> object:
        before = len(waiting)
        received = receiver(*args)
        waiting.rotate(max(0, len(waiting) - before))
        return received

    return receive_first


def wrap_acknowledgements(consumer: Any, wrap: Callable[[Any], Callable[..., None]]) -> None:
    """`wrap` gets each bound method that is to acknowledge or reject a message."""
    name = "call_soon_ack" if hasattr(consumer, "call_soon_ack") else "call_soon"
    call_soon = getattr(consumer, name)

    def call_wrapped_soon(callback: Any, *args: Any, **named: Any) -> Any:
        is_answer = isinstance(getattr(callback, "__self__", None), Message)
        return call_soon(wrap(callback) if is_answer else callback, *args, **named)

    setattr(consumer, name, call_wrapped_soon)


def shorten_reconnection_waits(consumer: Any, longest: float) -> None:
    """Replace Celery's waits of 2, 4, 6... 30 s for the broker with even ones, and try more often.

    The waits do not grow, because before kombu 5.7 they would grow past `interval_max`.
    """
    wait = min(2, longest)
    waits = {"interval_start": wait, "interval_step": 0, "interval_max": wait}
    ensure_connected = consumer.ensure_connected

    def ensure_connected_sooner(connection: Any) -> Any:
        ensure = connection.ensure_connection

        def ensure_sooner(errback: Any, max_retries: int | None, **options: Any) -> Any:
            tries = max_retries and round(max_retries * LONGEST_RECONNECTION_WAIT / wait)
            return ensure(errback, tries, **waits | options)

        connection.ensure_connection = ensure_sooner
        try:
            return ensure_connected(connection)
        finally:
            del connection.ensure_connection

    consumer.ensure_connected = ensure_connected_sooner


def around_main_loop(consumer: Any, context: Around) -> None:
    """Enter `context` while the worker consumes, until it stops or loses its broker."""
    _surround(consumer, "loop", context)


def on_each_loop_pass(consumer: Any, callback: Callable[[], None]) -> None:
    """The main loop itself calls `callback`, at least every ten seconds while it is idle."""

    @contextlib.contextmanager
    def calling_back() -> Iterator[None]:
        callback()
        yield

    if consumer.hub:
        consumer.hub.on_tick.add(callback)
    else:
        _surround(consumer, "perform_pending_operations", calling_back)


def around_connecting(consumer: Any, context: Around) -> None:
    """Enter `context` for all the tries to reach the broker, and the waits between them."""
    _surround(consumer, "ensure_connected", context)


def around_inline_tasks(consumer: Any, context: Around) -> None:
    """Enter `context` while the main loop waits for a task, on the solo or a full green pool."""
    if isinstance(consumer.pool, solo.TaskPool) or consumer.pool.is_green:
        _surround(consumer.pool, "on_apply", context)


def _surround(owner: Any, method: str, context: Around) -> None:
    call = getattr(owner, method)

    def call_within(*args: Any, **named: Any) -> Any:
        with context():
            return call(*args, **named)

    setattr(owner, method, call_within)


def count_active_tasks() -> int:
    """In a worker's main process, return how many tasks its pool is running."""
    return len(state.active_requests)


def free_prefetch_place(message: Any) -> None:
    """Stop counting a message against the prefetch limit, without telling the broker."""
    if isinstance(qos := getattr(message.channel, "qos", None), QoS):
        QoS.ack(qos, message.delivery_tag)


def spawns_processes(worker: Any) -> bool:
    """Whether pool processes start afresh, as on macOS, rather than by a fork."""
    methods = getattr(worker, "pool_start_method", "fork"), billiard.get_start_method()
    return methods != ("fork", "fork")


def is_pool_process() -> bool:
    return isinstance(_pool_loop(), billiard_pool.Worker)


def most_tasks_of_process() -> int | None:
    limit: int | None = _pool_loop().maxtasks
    return limit


def was_told_to_exit() -> bool:
    """Whether this pool process has raised SystemExit on a signal from its pool."""
    return bool(billiard_common._should_have_exited[0])  # type: ignore[attr-defined]


def is_waiting_for_task(frame: FrameType | None) -> bool:
    """Whether the pool process can exit safely: it has accepted no task, so none would be lost."""
    while frame:
        if (frame.f_globals.get("__name__"), frame.f_code.co_name) == ("billiard.pool", "receive"):
            return True
        frame = frame.f_back
    return False


def exit_to_be_replaced() -> NoReturn:
    """Exit with the code that the pool takes as routine, so that it logs no error."""
    sys.exit(billiard_pool.EX_RECYCLE)


def _pool_loop() -> Any:
    return getattr(billiard.current_process(), "_target", None)


class PreforkPool:
    """The worker's side of a prefork pool that runs on an event loop."""

    def __init__(self, pool: Any) -> None:
        self._pool = pool
        self._kill: Callable[[Any], None] = pool._timeout_handler._trywaitkill

    @classmethod
    def of(cls, worker: Any) -> "PreforkPool | None":
        """Return the pool of a worker or of its consumer, or None if it is another kind."""
        pool = getattr(worker.pool, "_pool", None)
        return cls(pool) if hasattr(pool, "_busy_workers") else None

    @property
    def processes(self) -> list[Any]:
        return list(self._pool._pool)

    @property
    def size(self) -> int:
        return int(self._pool._processes)

    def set_busy(self, process: Any, is_busy: bool) -> None:
        """A busy process is sent no task."""
        busy = self._pool._busy_workers
        (busy.add if is_busy else busy.discard)(process.inqW_fd)

    def admit_another_task(self) -> None:
        """Let the pool take one task more than its size, for a process that will take no more."""
        self._pool._putlock.release()

    def kill(self, process: Any) -> None:
        """As at a hard time limit: SIGTERM, and SIGKILL a tenth of a second later."""
        self._kill(process)

    def start_missing_processes(self) -> None:
        self._pool.maintain_pool()

    def on_hard_time_limit(self, instead_of_kill: Callable[[Any], None]) -> None:
        self._pool._timeout_handler._trywaitkill = instead_of_kill

    def on_task_done(self, callback: Callable[[Any], None]) -> None:
        """`callback` gets the process before it can be sent another task."""
        pool, mark_free = self._pool, self._pool._mark_worker_as_available

        def mark_free_and_tell(descriptor: int) -> None:
            mark_free(descriptor)
            if process := pool._fileno_to_inq.get(descriptor):
                callback(process)

        pool._mark_worker_as_available = mark_free_and_tell

    def resume_half_read_results(self) -> None:
        """Celery forgets how far it has read a long result when it reconnects to the broker.

        It then misreads the rest, and never hears from that process again.
        """
        handler = self._pool._result_handler
        begin_reading = handler._recv_message
        readings: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()

        def begin_or_resume(add_reader: Any, descriptor: int, callback: Any) -> Any:
            process = handler.fileno_to_outq[descriptor]
            reading = readings.get(process)
            if reading is None or not reading.gi_suspended:
                reading = readings[process] = begin_reading(add_reader, descriptor, callback)
            return reading

        handler._recv_message = begin_or_resume

    def watch_exiting_processes_again(self) -> None:
        """On reconnecting, Celery fails on a process that it has seen exit and not yet reaped."""
        watch = self._pool._track_child_process

        def watch_afresh(process: Any, hub: Any) -> None:
            if getattr(process, "_sentinel_poll", 0) is None:
                del process._sentinel_poll
            watch(process, hub)

        self._pool._track_child_process = watch_afresh

    def release_processes_after_last_result(self) -> None:
        """At a shutdown, let each process exit once the worker has read all that it is going to.

        Celery forgets a task whose acceptance it has not read yet, and leaves it to the broker to
        deliver again. It still runs, and its process would wait 30 s for its result to be read.
        """
        handler, counters = self._pool._result_handler, self._pool._on_ready_counters
        read_last_results = handler.on_stop_not_started

        def read_and_release() -> None:
            read_last_results()
            for results_read in list(counters.values()):
                # The counter's lock is left alone, as a process may have died while holding it.
                results_read.get_obj().value = _ALL_RESULTS

        handler.on_stop_not_started = read_and_release

    def keep_extra_processes(self, count: Callable[[], int]) -> None:
        """Whenever the pool starts processes, it aims for `count()` above its size."""
        pool, repopulate = self._pool, self._pool._repopulate_pool

        @functools.wraps(repopulate)
        def repopulate_with_extras(exit_codes: list[int]) -> None:
            extra = count()
            pool._processes += extra
            try:
                pool.on_grow(extra)
                repopulate(exit_codes)
            finally:
                pool._processes -= extra

        pool._repopulate_pool = repopulate_with_extras
