"""What `around_call` accepts: a callable that returns a context manager for each call."""

import contextlib
import dis
import functools
import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from itertools import pairwise
from typing import Any

from acctsched.errors import InvalidInput

# A wrapper takes the fleet's name, and the account or the list of a bulk call.
Wrapper = Callable[[str, Any], AbstractContextManager[object]]

_USE_A_PLAIN_DEF = "Use a plain def under @contextmanager, which serves async handlers too."
# Every function that one of these returns has the same code object.
_DECORATORS: list[Any] = [contextlib.contextmanager, contextlib.asynccontextmanager]
_DECORATED_CODE = [decorate(lambda: None).__code__ for decorate in _DECORATORS]


def check_wrapper(wrapper: Wrapper) -> None:
    """Refuse, as it is declared, a wrapper that plainly cannot give a context manager."""
    if not callable(wrapper):
        raise InvalidInput("around_call takes a function that returns a context manager.")
    function = _function_of(wrapper)
    is_decorated = getattr(function, "__code__", None) in _DECORATED_CODE
    body = function.__wrapped__ if is_decorated else function
    # Any other decorator may change the parameters, so only its own are checked.
    if fault := _fault_in(body, is_decorated) or _fault_in_parameters(wrapper, is_decorated):
        raise InvalidInput(f"The wrapper {_name_of(wrapper)} {fault}")


def check_manager(wrapper: Wrapper, manager: object) -> None:
    """Refuse what a wrapper has returned, unless it is a context manager."""
    if not hasattr(manager, "__exit__"):
        raise InvalidInput(
            f"The wrapper {_name_of(wrapper)} returned an object of type"
            f" {type(manager).__name__}, which is no context manager. {_USE_A_PLAIN_DEF}"
        ) from None


def _function_of(wrapper: Any) -> Any:
    while isinstance(wrapper, functools.partial):
        wrapper = wrapper.func
    return wrapper if inspect.isroutine(wrapper) or inspect.isclass(wrapper) else wrapper.__call__


def _name_of(wrapper: Any) -> str:
    return repr(getattr(_function_of(wrapper), "__qualname__", type(wrapper).__name__))


def _fault_in(body: Any, is_decorated: bool) -> str | None:
    if inspect.iscoroutinefunction(body) or inspect.isasyncgenfunction(body):
        return f"is an async def. {_USE_A_PLAIN_DEF}"
    if inspect.isclass(body):
        if hasattr(body, "__enter__") or inspect.isfunction(body.__new__):
            return None
        if hasattr(body, "__aenter__"):
            return "is an async context manager. Give it __enter__ and __exit__ instead."
        return "is no context manager. Give it __enter__ and __exit__."
    if inspect.isgeneratorfunction(body):
        return None if is_decorated else "is a generator. Put @contextmanager just above its def."
    if _returns_only_none(body):
        return "returns nothing. Put it under @contextmanager, and yield where the call is to run."
    return None


def _fault_in_parameters(wrapper: Wrapper, is_decorated: bool) -> str | None:
    try:
        signature = inspect.signature(wrapper, follow_wrapped=is_decorated)
    except (TypeError, ValueError):  # Some callables that are written in C have no signature.
        return None
    try:
        signature.bind("fleet", "account")
    except TypeError:
        return "must take two parameters, as in (fleet_name, account)."
    return None


def _returns_only_none(function: Any) -> bool:
    """Whether every `return` in the function's bytecode, written or implied, gives None."""
    if not (code := getattr(function, "__code__", None)):
        return False
    returns_none = [
        step.argval is None
        if step.opname == "RETURN_CONST"
        else before.opname == "LOAD_CONST" and before.argval is None and not step.is_jump_target
        for before, step in pairwise(dis.get_instructions(code))
        if step.opname in ("RETURN_VALUE", "RETURN_CONST")
    ]
    return bool(returns_none) and all(returns_none)
