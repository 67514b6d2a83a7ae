"""One call of a handler: in a context of its own, inside its span and the app's wrappers."""

import functools
import types
from collections.abc import Callable, Generator
from contextvars import Context
from typing import Any

from acctsched.core.lazy_code import await_fully, check_ran
from acctsched.errors import InvalidInput
from acctsched.fleets.account import Checkpoint, Park
from acctsched.fleets.definition import Handler
from acctsched.fleets.refresh.batch import Batch
from acctsched.fleets.refresh.wrappers import Wrapper, check_manager
from acctsched.limits.retry_after import RetryAfter

# It takes a handler, a fresh context, and the account or list. An async one's result is awaited.
Invoke = Callable[[Any, Context, Any], Any]


def invocation_for(handler: Handler, batch: Batch) -> tuple[Invoke, Handler]:
    """Return how to make a batch's calls. With no wrapper or tracing, neither costs anything."""
    if batch.is_async:
        invoke, around, traced = call_async, _around_async, _trace_async
    else:
        invoke, around, traced = call_plain, _around_plain, _trace_plain  # type: ignore[assignment]
    for wrapper in reversed(batch.wrappers):
        handler = around(wrapper, handler, batch)
    return functools.partial(traced, batch) if batch.observer.tracer else invoke, handler


def call_plain(handler: Handler, context: Context, payload: Any) -> None:
    """Call a plain handler. A timeout's signal raises only inside this function's frame."""
    if (result := context.run(handler, payload)) is not None:
        _check_result(result)


@types.coroutine
def call_async(handler: Handler, context: Context, payload: Any) -> Generator[Any, Any, None]:
    """Run each step of the call in `context`. A task for each call would be much slower."""
    call = _await_handler(handler, payload)
    step: Callable[[Any], Any] = call.send
    given = None
    while True:
        try:
            awaited = context.run(step, given)
        except StopIteration:
            return
        try:
            step, given = call.send, (yield awaited)
        except BaseException as error:
            step, given = call.throw, error


async def _await_handler(handler: Any, payload: Any) -> None:
    if (result := await handler(payload)) is not None:
        _raise_if_outcome(await await_fully(result, "The handler"))


def _check_result(result: Any) -> None:
    # A plain handler's checkpoint is saved already, though it can be awaited.
    if not isinstance(result, Checkpoint):
        check_ran(result, "The handler")
        _raise_if_outcome(result)


def _raise_if_outcome(result: Any) -> None:
    """Raise a RetryAfter or Park that the handler has returned, as that is no success."""
    if _is_outcome(result):
        raise result
    if isinstance(result, list | tuple) and any(map(_is_outcome, result)):
        raise InvalidInput("The handler returned a list of outcomes. Use account.fail for each.")


def _is_outcome(value: Any) -> bool:
    return issubclass(value if isinstance(value, type) else type(value), RetryAfter | Park)


class _Traced:
    """Puts a span around a call.

    It is a class because `@contextmanager` assigns to an exception, which a frozen one refuses.
    """

    def __init__(self, batch: Batch, context: Context, payload: Any) -> None:
        self._batch, self._context, self._payload = batch, context, payload

    def __enter__(self) -> None:
        self._call = self._batch.observer.begin_call(self._context, self._payload)

    def __exit__(self, _: object, raised: BaseException | None, __: object) -> None:
        has_timed_out = self._batch.has_timed_out(self._payload)
        self._batch.observer.end_call(self._context, self._call, raised, has_timed_out)


def _trace_plain(batch: Batch, handler: Handler, context: Context, payload: Any) -> None:
    with _Traced(batch, context, payload):
        call_plain(handler, context, payload)


async def _trace_async(batch: Batch, handler: Handler, context: Context, payload: Any) -> None:
    with _Traced(batch, context, payload):
        await call_async(handler, context, payload)


def _around_plain(wrapper: Wrapper, inner: Handler, batch: Batch) -> Handler:
    fleet, timed_out = batch.fleet.name, batch.timed_out

    def call(payload: Any) -> None:
        manager, failure = wrapper(fleet, payload), None
        try:
            with manager:
                try:
                    if (result := inner(payload)) is not None:
                        _check_result(result)
                except BaseException as error:
                    failure = error
                if failure is None and not timed_out:
                    return
                if (failure := _with_timeout(batch, payload, failure)) is not None:
                    raise failure
        except TypeError:
            # Checking beforehand would slow every call.
            check_manager(wrapper, manager)
            raise
        # The call has failed even if the wrapper swallows its exception.
        if failure is not None:
            raise failure

    return call


def _around_async(wrapper: Wrapper, inner: Handler, batch: Batch) -> Handler:
    fleet = batch.fleet.name

    async def call(payload: Any) -> None:
        manager, failure = wrapper(fleet, payload), None
        check_manager(wrapper, manager)
        with manager:
            try:
                await _await_handler(inner, payload)
            except BaseException as error:
                failure = error
            if (failure := _with_timeout(batch, payload, failure)) is not None:
                raise failure
        if failure is not None:
            raise failure

    return call


def _with_timeout(batch: Batch, payload: Any, error: BaseException | None) -> BaseException | None:
    """Return what a wrapper is to see: a TimeoutError if the call has timed out, else `error`."""
    if not batch.has_timed_out(payload) or isinstance(error, KeyboardInterrupt):
        return error
    if type(error) is TimeoutError and error.args == (batch.timeout_reason,):
        return error
    timeout = TimeoutError(batch.timeout_reason)
    timeout.__cause__ = error
    return timeout
