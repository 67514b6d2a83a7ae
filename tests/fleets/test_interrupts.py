"""The timer that interrupts a call in the main thread."""

import signal
import time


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
