"""The sample jobs' own log of their runs, and its summary."""

import os
import time
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from acctsched.diagnosis.wording import counted

RUNS_VARIABLE = "SAMPLE_JOB_RECORD"
RECURRING, ONE_OFF = "stock-report", "welcome"


def note_run(job: str) -> None:
    if path := os.environ.get(RUNS_VARIABLE):
        with open(path, "a") as record:
            record.write(f"{job} {time.time()}\n")


@dataclass
class JobRuns:
    path: Path

    def of(self, job: str) -> list[float]:
        lines = self.path.read_text().split("\n")[:-1] if self.path.exists() else []
        return sorted(float(at) for name, at in map(str.split, lines) if name == job)

    def facts(self, every: float, one_off_due: float) -> dict[str, str]:
        recurring, one_off = self.of(RECURRING), self.of(ONE_OFF)
        gaps = [later - earlier for earlier, later in pairwise(recurring)]
        apart = f", {min(gaps):.2f}s to {max(gaps):.2f}s apart" if gaps else ""
        late = f", {(one_off[0] - one_off_due) * 1000:,.0f} ms after its time" if one_off else ""
        return {
            "Recurring": f"{RECURRING}, due every {every:g}s: "
            f"{counted(len(recurring), 'run')}{apart}",
            "One-off": f"{ONE_OFF}: {counted(len(one_off), 'run')}{late}",
        }
