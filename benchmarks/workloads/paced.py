import time

from acctsched import scheduler
from benchmarks.workloads.ledger import note

SIZES = (600, 60_000)


def paced(name):
    return scheduler.fleet(name, every="1m", paced=True)(lambda _: note(name, time.time()))


for size in SIZES:
    paced(f"paced-{size}")
