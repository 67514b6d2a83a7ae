"""Real worker and beat processes running a user's module in a folder of their own."""

import os
import subprocess
import sys
import textwrap
import uuid
from pathlib import Path

from tests.support import ledger
from tests.support.processes import kill_group, start_group
from tests.support.waiting import wait_for

CHECKOUT = Path(__file__).parents[2]

# Handlers keep their own ledger with `note`, so tests never take acctsched's word for a call.
# They get a copy of the module, as the checkout may not be on their path.
LEDGER = f"""{Path(ledger.__file__).read_text()}
def note(**facts):
    append(os.path.join(os.path.dirname(__file__), "ledger.jsonl"), **facts)
"""


class Deployment:
    def __init__(self, folder, redis_url, tick="1s"):
        self.folder = Path(folder)
        self.redis_url = redis_url
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("ACCTSCHED_", "CELERY_"))
        }
        self.env = inherited | {"CELERY_BROKER_URL": redis_url, "ACCTSCHED_TICK": tick}
        self._logs = {}
        self.write("ledger", LEDGER)

    def write(self, module, source):
        (self.folder / f"{module}.py").write_text(textwrap.dedent(source))

    def start(self, *arguments, cwd=None):
        """Start `python -m ARGUMENTS` in a process group of its own."""
        log = self.folder / f"{uuid.uuid4().hex[:8]}.log"
        process = start_group([sys.executable, "-m", *arguments], cwd or self.folder, self.env, log)
        self._logs[process] = log
        return process

    def worker(self, *options, module="shop", app="acctsched", processes=2):
        arguments = ["celery", "-A", app, "worker", "-l", "info", "-c", str(processes)]
        arguments += ["-n", uuid.uuid4().hex[:8], "--without-mingle", "--without-gossip"]
        process = self.start(*arguments, *(["-I", module] if module else []), *options)
        self.wait_for_output(process, " ready.")
        return process

    def beat(self, app="acctsched"):
        return self.start("celery", "-A", app, "beat", "-l", "info")

    def run(self, *arguments, stdin=None, env=None, timeout=120):
        """Run Python with `arguments` to its end."""
        return subprocess.run(
            [sys.executable, *arguments],
            cwd=self.folder,
            env=env or self.env,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=timeout,
        )

    def output(self, process):
        return self._logs[process].read_text()

    def wait_for_output(self, process, text):
        wait_for(lambda: process.poll() is not None or text in self.output(process), repr(text), 60)
        assert text in self.output(process), self.output(process)

    def notes(self, **matching):
        notes = ledger.read(self.folder / "ledger.jsonl")
        return [note for note in notes if matching.items() <= note.items()]

    def kill(self, process):
        kill_group(process)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for process in self._logs:
            self.kill(process)
