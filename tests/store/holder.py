"""A worker with one claim, whose calls end when and how a test says."""

from acctsched import Account, Park, RetryAfter
from acctsched.fleets.refresh.claims import report_batch
from acctsched.fleets.refresh.reports import Reporter
from acctsched.fleets.refresh.results import Results
from acctsched.fleets.refresh.summary import Tally
from acctsched.runtime.lease import Lease
from tests.store.model_accounts import PUT_OFF, SLOW

STUCK = "It hangs."
_RAISED = {
    "parked": Park(),
    "put off": RetryAfter(PUT_OFF / 1000),
    "hold": RetryAfter(PUT_OFF / 1000, scope="quota"),
}


class Holder:
    def __init__(self, fleet, definition, claim, lease):
        self.fleet, self.claim, self.lease = fleet, claim, lease
        self.is_alive = True
        self.last_report = None
        tally, local_lease = Tally(fleet.name, claim.slot), Lease(fleet.store.lease, claim.asked_at)
        self._results = Results(definition, fleet, claim, local_lease, tally, lambda: None)
        self._reporter = Reporter(definition, fleet, claim, self._results, tally, holds_task=False)

    def write_report(self, fates, most_started):
        """`fates` yields "running", "ok", "parked", "put off", "hold" or an error for each call.

        Returns, by id: how calls have ended, which are running, and which are stuck.
        """
        ids, reporter = self.claim.ids, self._reporter
        started = min(most_started, len(ids))
        calls = sorted(reporter.unreported) if reporter.count else range(started)
        stuck = {at for at in sorted(reporter.stuck) if next(fates) in ("running", STUCK)}
        fate_of = dict(zip(calls, fates, strict=False))
        running = {at for at in calls if fate_of[at] == "running"}
        endings = {at: fate for at, fate in fate_of.items() if at not in running}
        for at, ending in endings.items():
            if ending == "ok":
                self._results.keep_cursor(at, Account(ids[at], cursor=self.lease.number))
            else:
                self._results.note(at, _RAISED.get(ending, ending))
            if ending == SLOW:
                self._results.slow_failures.add(at)
        stuck |= {at for at in endings if endings[at] == STUCK}
        self.last_report = reporter.write(started, running, stuck, 0)
        return (
            {ids[at]: ending for at, ending in endings.items()},
            {ids[at] for at in running},
            {ids[at] for at in stuck},
        )

    def send_report(self):
        """Whether the store accepted it."""
        return report_batch(self.fleet, self.claim.holder, self.last_report) is not None
