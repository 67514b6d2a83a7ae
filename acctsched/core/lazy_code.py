"""Finds code that a call leaves unrun, such as a generator's body, so that it cannot succeed."""

import contextlib
import inspect
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from concurrent.futures import Future
from typing import Any

from acctsched.errors import InvalidInput

_LAZY_ITERATORS = (Generator, map, filter)
_CONTEXT_MANAGERS = (contextlib.ContextDecorator, contextlib.AsyncContextDecorator)


def is_async(function: Callable[..., Any]) -> bool:
    return _is(inspect.iscoroutinefunction, function)


def check_runnable(
    function: Callable[..., Any], subject: str, *, may_await: bool, may_yield: bool = False
) -> None:
    """Refuse a function whose body would not run. `check_ran` finds those behind a decorator."""
    is_async_generator = _is(inspect.isasyncgenfunction, function)
    if not may_await and (is_async_generator or is_async(function)):
        raise InvalidInput(
            f"{subject} is an async def, which nothing would await."
            " Call asyncio.run in a plain def."
        )
    if not may_yield and (is_async_generator or _is(inspect.isgeneratorfunction, function)):
        raise InvalidInput(f"{subject} is a generator, so its body would never run. Remove yield.")


def check_ran(result: object, subject: str, *, may_yield: bool = False) -> None:
    """Raise if a call returned its work undone, as a coroutine or generator that nothing runs."""
    if isinstance(result, list | tuple) and result and inspect.iscoroutine(result[0]):
        result = result[0]
    if isinstance(result, Future) and not result.done():
        fix = "Wait for its result before returning."
    elif inspect.isawaitable(result):
        fix = "Await it, or run it with asyncio.run. A decorator of an async def must do the same."
    elif isinstance(result, AsyncGenerator) or (
        isinstance(result, _LAZY_ITERATORS) and not may_yield
    ):
        fix = "Loop over it before returning."
    elif isinstance(result, _CONTEXT_MANAGERS):
        fix = "Enter it in a with statement."
    else:
        return
    if isinstance(result, Coroutine):
        result.close()  # Python would also warn that it was never awaited.
    raise TypeError(
        f"{subject} returned an object of type {type(result).__name__}, whose code never ran. {fix}"
    )


async def await_fully(result: object, subject: str) -> object:
    """Await a result, and whatever that returns in turn."""
    if result is None:
        return None
    while inspect.isawaitable(result):
        awaited, result = result, await result
        if result is awaited:  # Some clients return themselves once they have connected.
            return result
    check_ran(result, subject)
    return result


def _is(test: Callable[[object], bool], function: Callable[..., Any]) -> bool:
    return test(function) or test(type(function).__call__)
