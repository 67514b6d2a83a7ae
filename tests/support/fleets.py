"""Fleets for simulations, whose handlers record their calls."""

from bisect import bisect_left
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from celery import Celery

from acctsched import Scheduler

EPOCH = datetime.fromtimestamp(0, UTC)


class Call(NamedTuple):
    id: object
    minute: float
    since: float | None
    failures: int


def minute_of(moment):
    return None if moment is None else (moment - EPOCH) / timedelta(minutes=1)


def new_scheduler(**settings):
    app = Celery(set_as_current=False)
    app.conf.update(settings)
    return Scheduler(app)


class Recorded:
    """A fleet on a simulation. `act(account)` runs inside each call, after it is recorded."""

    def __init__(self, scheduler, sim, ids=(), *, name="shop", act=None, id_type=int, **options):
        self.calls = []
        self.act = act
        self._sim = sim
        self.fleet = scheduler.fleet(name, ids=id_type, **{"every": "15m"} | options)(self._handle)
        self.fleet.add(ids)

    def _handle(self, account):
        now, since = minute_of(self._sim.now), minute_of(account.last_success)
        self.calls.append(Call(account.id, now, since, account.failures))
        if self.act:
            self.act(account)

    def ids_at(self, minute):
        return [call.id for call in self.calls if call.minute == minute]

    def minutes_of(self, account_id):
        return [call.minute for call in self.calls if call.id == account_id]

    def sinces_of(self, account_id):
        return [call.since for call in self.calls if call.id == account_id]


def failing(*ids):
    def act(account):
        if account.id in ids:
            raise ValueError(f"no stock for {account.id}")

    return act


def most_in_any_window(times, length):
    times = sorted(times)
    return max(bisect_left(times, start + length) - at for at, start in enumerate(times))
