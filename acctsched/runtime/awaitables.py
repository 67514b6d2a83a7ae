"""Makes blocking methods awaitable, by running them on threads of acctsched's own."""

import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator, Iterable
from itertools import islice
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from acctsched.runtime.async_threads import run_on_thread

_CHUNK = 200

Blocking = TypeVar("Blocking")
Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class AsyncForm(Generic[Blocking]):
    """The base of the classes that offer another object's methods to async code."""

    def __init__(self, blocking: Blocking) -> None:
        self._blocking = blocking

    def __repr__(self) -> str:
        return f"{self._blocking!r}.aio"

    def _run(self, action: Callable[[], Result]) -> Awaitable[Result]:
        return run_on_thread(action)


class Stream(Generic[Result]):
    """Await this for a list, or use it in `async for`, which reads a chunk at a time."""

    def __init__(self, owner: AsyncForm[Any], read: Callable[[], Iterable[Result]]) -> None:
        self._owner, self._read = owner, read

    def __await__(self) -> Generator[Any, None, list[Result]]:
        return self._as_list().__await__()

    async def __aiter__(self) -> AsyncIterator[Result]:
        items = await self._owner._run(lambda: iter(self._read()))
        while chunk := await self._owner._run(lambda: list(islice(items, _CHUNK))):
            for item in chunk:
                yield item

    async def _as_list(self) -> list[Result]:
        return [item async for item in self]


def awaitable(
    method: Callable[Concatenate[Any, Parameters], Result],
) -> Callable[Concatenate[AsyncForm[Any], Parameters], Coroutine[Any, Any, Result]]:
    """Return a method for an AsyncForm, with the parameters and docstring of `method`."""

    async def call(
        self: AsyncForm[Any], /, *args: Parameters.args, **kwargs: Parameters.kwargs
    ) -> Result:
        return await self._run(_bound(self, method, args, kwargs))

    functools.update_wrapper(call, method)
    return call


def streamed(
    method: Callable[Concatenate[Any, Parameters], Iterable[Result]],
) -> Callable[Concatenate[AsyncForm[Any], Parameters], Stream[Result]]:
    """Like `awaitable`, for a method whose iterator reads Redis as it goes."""

    def call(
        self: AsyncForm[Any], /, *args: Parameters.args, **kwargs: Parameters.kwargs
    ) -> Stream[Result]:
        return Stream(self, _bound(self, method, args, kwargs))

    functools.update_wrapper(call, method)
    return call


def _bound(
    form: AsyncForm[Any], method: Callable[..., Result], args: Any, kwargs: Any
) -> Callable[[], Result]:
    # The method is found by name, so that a subclass or a test's patch applies here too.
    return functools.partial(getattr(form._blocking, method.__name__), *args, **kwargs)
