"""Writes a batch's reports. After the first, only the calls that were running then are its own."""

import math
from collections import Counter
from collections.abc import Iterable

from acctsched.fleets.definition import FleetDefinition
from acctsched.fleets.records import DIED
from acctsched.fleets.refresh.batch_sizes import batch_limit, next_batch_size
from acctsched.fleets.refresh.claims import Claim, Report
from acctsched.fleets.refresh.results import Results
from acctsched.fleets.refresh.summary import Tally
from acctsched.fleets.stored import StoredFleet


class Reporter:
    def __init__(
        self,
        definition: FleetDefinition,
        fleet: StoredFleet,
        claim: Claim,
        results: Results,
        tally: Tally,
        *,
        holds_task: bool,
    ) -> None:
        self._definition, self._fleet, self._claim = definition, fleet, claim
        self._results, self._tally, self._holds_task = results, tally, holds_task
        self._size = claim.batch_size
        self.count = 0
        self.unreported: set[int] = set()
        self.stuck: set[int] = set()
        self.is_settled = False
        #: The seconds that calls have taken since the last report, in any number of pieces.
        self.busy: list[float] = []

    def write(self, started: int, running: set[int], stuck: set[int], seconds: float) -> Report:
        claim, results, first = self._claim, self._results, not self.count
        if first:
            ended = started - len(running)
            # In a range, an account with no record succeeds without a word.
            unusual = (*claim.records, *results.problems, *results.checkpointed)
            named = {at for at in unusual if at < started} - running
            done: Iterable[int] = (at for at in reversed(range(started)) if at not in running)
            self._resize(started, seconds)
        else:
            done = named = self.unreported - running
            ended = len(named)
        troubled = named & results.problems.keys()
        now = self._fleet.store.later(claim.claimed_at, seconds)
        outcomes = [results.outcome(at, now) for at in named]
        succeeded = ended - len(troubled)
        verdicts = Counter(outcome.verdict for outcome in outcomes)
        failed, bulk = verdicts["failed"] + verdicts["failed_slowly"], self._definition.bulk or 1
        first_failures = round(results.first_failures(troubled))
        self._tally.count(succeeded, failed, put_off=verdicts["deferred"])

        unstarted = range(started, len(claim.ids) if first else started)
        resume_after = claim.key(started - 1) if started else claim.low
        with_cursor = list(results.cursors) if first else named & results.cursors.keys()
        busy = [self.busy.pop() for _ in range(len(self.busy))]
        # One more death then settles it. Any other account is run again first.
        has_just_killed = any(claim.record(at).error == DIED for at in running)
        self.count += 1
        self.unreported, self.stuck = running, stuck
        return Report(
            number=self.count,
            outcomes=outcomes + claim.skipped if first else outcomes,
            cursors={
                claim.key(at): results.cursors[at]
                for at in with_cursor
                if at not in running and at not in troubled
            },
            succeeded=succeeded,
            failed=failed,
            put_off=verdicts["deferred"],
            calls_ok=math.ceil(succeeded / bulk),
            first_failures=first_failures,
            repeat_failures=max(0, math.ceil(failed / bulk) - first_failures),
            canary=next((claim.key(at) for at in done if at not in troubled), None),
            stalls=self._stalls(troubled),
            calls=math.ceil(ended / bulk),
            busy_us=round(sum(busy) * 1e6),
            tracebacks=dict(results.tracebacks) if failed else {},
            batch_size=self._size,
            resume_after=resume_after if unstarted else None,
            unstarted=[claim.key(at) for at in unstarted] if claim.slot is None else [],
            running=[claim.key(at) for at in running],
            stuck=[claim.key(at) for at in stuck],
            deaths=self._definition.fatal_deaths - 1 if has_just_killed else 0,
        )

    def _resize(self, started: int, seconds: float) -> None:
        claim, results = self._claim, self._results
        if not claim.deaths:
            most = batch_limit(max(len(claim.cursors), len(results.cursors)), results.cursor_bytes)
            self._size = min(most, next_batch_size(claim.batch_size, started, seconds))

    def _stalls(self, troubled: set[int]) -> int:
        """Timeouts that held a whole process, of accounts that were not failing already."""
        timed_out = troubled & self._results.timeouts if self._holds_task else ()
        return int(any(not self._claim.was_failing(at) for at in timed_out))
