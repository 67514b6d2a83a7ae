"""Calls a plain handler for a batch's accounts, one after another."""

import inspect
import time

from acctsched.engine.account import Account
from acctsched.engine.batch import Batch
from acctsched.engine.process import interrupt_overdue_calls
from acctsched.engine.runtime import Handler


def call_in_turn(
    batch: Batch, handler: Handler, *, passes: tuple[type[BaseException], ...]
) -> None:
    """`passes` are the exceptions that are meant for the process, not blamed on an account."""
    running = batch.running

    def time_left() -> float:
        now = time.monotonic()
        return min(running.values(), default=now) + batch.timeout - now

    def time_out() -> None:
        for at in running:
            batch.time_out(at)

    with interrupt_overdue_calls(time_left, _call.__code__, time_out):
        for at, account in batch.accounts():
            try:
                _call(handler, account)
            except passes:
                raise
            except BaseException as error:
                batch.fail(at, error)
            del running[at]


def _call(handler: Handler, account: Account) -> None:
    result = handler(account)
    if result is not None and (inspect.iscoroutine(result) or inspect.isgenerator(result)):
        result.close()
        raise TypeError("The handler returned a coroutine or generator, so its body never ran.")
