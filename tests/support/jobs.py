from tests.support.fleets import minute_of
from tests.support.lua import change_scripts


class Work:
    """A task that records its label and minute, and then does `acts[label]`."""

    def __init__(self, scheduler, sim):
        self.runs = []
        self.acts = {}

        @scheduler.app.task(name="work", shared=False)
        def task(label=""):
            self.runs.append((label, minute_of(sim.now)))
            self.acts.get(label, lambda: None)()

        self.task = task

    @property
    def labels(self):
        return [label for label, _ in self.runs]

    def minutes(self, label=""):
        return [minute for each, minute in self.runs if each == label]


def raise_error():
    raise ValueError("disk full")


def batch_from(monkeypatch, backlog):
    change_scripts(monkeypatch, "jobs/dispatch", "LEAST_BACKLOG = 10", f"LEAST_BACKLOG = {backlog}")
