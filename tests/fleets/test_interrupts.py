"""The timer that interrupts a call in the main thread."""

import contextlib
import logging
import signal
import time

import pytest


def test_a_call_still_times_out_when_python_misses_the_first_signal(scheduler, sim):
    @scheduler.fleet("shop", every="1m", timeout="10ms")
    def shop(account):
        ours = signal.signal(signal.SIGALRM, lambda *_: missed.append(True))
        while not missed:
            time.sleep(0.005)
        signal.signal(signal.SIGALRM, ours)
        time.sleep(2)
        finished.append(True)

    missed, finished = [], []
    shop.add([1])
    sim.tick()
    assert (shop.describe(1).error, finished) == ("Timed out after 10ms.", [])


@pytest.mark.parametrize("inside", ["logging", "cleanup"])
def test_the_interrupt_waits_until_a_call_has_left_logging_or_cleanup(scheduler, sim, inside):
    def outlast_the_timeout(*_):
        time.sleep(0.1)
        steps.append("left")

    @scheduler.fleet("shop", every="1m", timeout="10ms")
    def shop(account):
        if inside == "logging":
            logger.error("a row")
        else:
            with contextlib.ExitStack() as stack:
                stack.callback(outlast_the_timeout)
        time.sleep(2)
        steps.append("finished")

    steps, logger = [], logging.Logger("shop")
    logger.addFilter(outlast_the_timeout)
    shop.add([1])
    sim.tick()
    assert (shop.describe(1).error, steps) == ("Timed out after 10ms.", ["left"])
