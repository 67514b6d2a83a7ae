"""The context managers that `around_call` puts around each call of a handler."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from acctsched.errors import InvalidInput

# A wrapper takes the fleet's name, and the account or the list of a bulk call.
Wrapper = Callable[[str, Any], AbstractContextManager[object]]


def check_wrapper(wrapper: Wrapper) -> None:
    if not callable(wrapper):
        raise InvalidInput("around_call takes a function that returns a context manager.")
