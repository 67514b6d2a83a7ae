"""A worker with one claim, whose calls end when and how a test says."""

from datetime import timedelta

from acctsched import Account, Park, RetryAfter
from acctsched.fleets.definition import FleetCode
from acctsched.fleets.refresh.batch import Batch
from acctsched.fleets.refresh.claims import report_batch
from acctsched.fleets.refresh.summary import RefreshSummary
from tests.store.model_accounts import PUT_OFF, SLOW

STUCK = "It hangs."
_RAISED = {
    "parked": Park(),
    "put off": RetryAfter(PUT_OFF / 1000),
    "hold": RetryAfter(PUT_OFF / 1000, scope="quota"),
}


class Holder:
    def __init__(self, runtime, fleet, definition, claim, lease):
        self.fleet, self.claim, self.lease = fleet, claim, lease
        self.is_alive = True
        self.last_report = None
        code, summary = FleetCode(definition, None), RefreshSummary(fleet.name, claim.slot)
        self._batch = Batch(runtime, code, fleet, claim, summary, blocks_task=False, executor=None)

    def has_claimed(self, key):
        return key in map(self.claim.key, range(len(self.claim.ids)))

    def write_report(self, fates, most_started):
        """`fates` yields "running", "ok", "parked", "put off", "hold" or an error for each call.

        A timedelta is a success that calls `next_in`.
        Returns, by id: how calls have ended, which are running, and which are stuck.
        """
        ids, batch = self.claim.ids, self._batch
        started = min(most_started, len(ids))
        calls = sorted(batch.reports.unreported) if batch.reports.count else range(started)
        stuck = {at for at in sorted(batch.reports.stuck) if next(fates) in ("running", STUCK)}
        fate_of = dict(zip(calls, fates, strict=False))
        running = {at for at in calls if fate_of[at] == "running"}
        endings = {at: fate for at, fate in fate_of.items() if at not in running}
        for at, ending in endings.items():
            if isinstance(ending, timedelta):
                batch.plan_next(Account(ids[at]), ending)
                self.lease.intervals[ids[at]] = ending // timedelta(milliseconds=1)
                endings[at] = "ok"
            if endings[at] == "ok":
                batch.note_cursor(at, Account(ids[at], cursor=self.lease.number))
            else:
                batch.note_problem(at, _RAISED.get(ending, ending))
            if ending == SLOW:
                batch.endings.slow_failures.add(at)
        stuck |= {at for at in endings if endings[at] == STUCK}
        self.last_report = batch.reports.next_report(started, running, stuck, 0)
        return (
            {ids[at]: ending for at, ending in endings.items()},
            {ids[at] for at in running},
            {ids[at] for at in stuck},
        )

    def send_report(self):
        """Whether the store accepted it."""
        return report_batch(self.fleet, self.claim.holder, self.last_report) is not None
