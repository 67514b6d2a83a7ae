"""Files of ids through the command line: speed, memory, and what a sync writes."""

import csv
import json
import os
import subprocess
import sys
import time
from itertools import islice
from typing import NamedTuple

from benchmarks.membership import MILLION, scattered
from benchmarks.rig import median_of, rig, seconds_of, show

SHOP = """
    from acctsched import scheduler

    scheduler.fleet("shop", every="15m")(print)
"""


class Outcome(NamedTuple):
    seconds: float
    megabytes: float
    output: str


def accounts(deployment, verb, path, status=0):
    """Runs `acctsched accounts VERB`. Its time includes Python's start."""
    began = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, "-m", "acctsched", "-I", "shop", "accounts", verb, "shop", path, "--json"],
        cwd=deployment.folder,
        env=deployment.env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        output = process.stdout.read()
        _, ended, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(ended) == status, output
    return Outcome(time.perf_counter() - began, usage.ru_maxrss / 1024, output)


def write_csv(path, rows):
    with path.open("w") as file:
        file.write("id,name,plan\n")
        file.writelines(f"{each},Shop {each},basic\n" for each in scattered(int, range(rows)))
    return path


def csv_and_sadd(client, path):
    """What one would write by hand: 1,000 ids a command, and 20 commands a round trip."""
    with path.open(newline="") as file, client.pipeline(transaction=False) as pipeline:
        ids = (row[0] for row in islice(csv.reader(file), 1, None))
        while batch := list(islice(ids, 1000)):
            pipeline.sadd("ids", *batch)
            if len(pipeline) == 20:
                pipeline.execute()
        pipeline.execute()


def traffic(client):
    """Bytes that Redis has received, and changes that it has made."""
    info = client.info()
    return info["total_net_input_bytes"], info["rdb_changes_since_last_save"]


def run(rows=MILLION):
    with rig("60s") as (server, deployment):
        client = server.client
        deployment.write("shop", SHOP)
        small = write_csv(deployment.folder / "small.csv", rows)
        large = write_csv(deployment.folder / "large.csv", 10 * rows)

        def by_hand():
            client.flushall()
            return seconds_of(lambda: csv_and_sadd(client, small))

        def add(path, count):
            client.flushall()
            outcome = accounts(deployment, "add", path)
            assert json.loads(outcome.output)["added"] == count
            return outcome

        def show_memory(outcome):
            peak = outcome.megabytes
            show("  client memory", f"{peak:.0f} MB", "< 300 MB", peak < 300)

        theirs = median_of(by_hand)
        show(f"csv module and pipelined SADD, {rows:,} rows", f"{theirs:.2f} s")
        few = median_of(lambda: add(small, rows))
        ratio = few.seconds / theirs
        show(f"add {rows:,} rows", f"{few.seconds:.2f} s = {ratio:.2f}x", "<= 3x", ratio <= 3)
        show_memory(few)

        many = add(large, 10 * rows)
        added = traffic(client)
        ratio = many.seconds / few.seconds
        figure = f"{many.seconds:.1f} s = {ratio:.1f}x"
        show(f"add {10 * rows:,} rows", figure, "linear (<= 11x)", ratio <= 11)
        show_memory(many)

        synced = accounts(deployment, "sync", large)
        assert json.loads(synced.output)["already_present"] == 10 * rows
        received, changes = (now - then for now, then in zip(traffic(client), added, strict=True))
        ratio = synced.seconds / many.seconds
        figure = f"{synced.seconds:.1f} s = {ratio:.2f}x"
        show(f"sync {10 * rows:,} unchanged rows", figure, "<= 1x adding them", ratio <= 1)
        show_memory(synced)
        show("  Redis received", f"{received / 1000:,.0f} kB")
        show("  changes in Redis", f"{changes:,}", "almost none (< 100)", changes < 100)

        endless = deployment.folder / "endless.csv"
        endless.write_text("1," * 25 * MILLION)
        refused = accounts(deployment, "add", endless, status=1)
        assert "over 1 MB" in refused.output
        show("refuse a line of 50 MB", f"{refused.seconds:.2f} s", "< 1 s", refused.seconds < 1)
