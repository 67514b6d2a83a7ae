"""Turns what a batch has noted of its calls into the reports that Redis stores."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from acctsched.fleets.definition import FleetDefinition
from acctsched.fleets.records import DIED
from acctsched.fleets.refresh import batch_sizes
from acctsched.fleets.refresh.claims import Claim, Outcome, Report
from acctsched.fleets.refresh.cursors import Cursors
from acctsched.fleets.refresh.summary import RefreshSummary
from acctsched.fleets.refresh.turns import Turns
from acctsched.storage.clock import Clock


class Failure(NamedTuple):
    """Why a call has failed. Its outcome is worked out when it is reported."""

    reason: str
    fatal: bool
    cause: int


@dataclass
class Endings:
    """How a batch's calls have ended, by each account's position in the claim."""

    #: An account that ends with no entry here has succeeded, so a healthy one costs almost nothing.
    problems: dict[int, Failure | Outcome] = field(default_factory=dict)
    #: This is by cause, as in a Report.
    tracebacks: dict[int, tuple[str, str]] = field(default_factory=dict)
    #: The timeouts that are failures. One is not if its call has made a new checkpoint.
    timeouts: set[int] = field(default_factory=set)
    slow_failures: set[int] = field(default_factory=set)
    #: The breaker counts a bulk list as one call, so each of its accounts is a share of one.
    shares: dict[int, float] = field(default_factory=dict)
    #: The seconds that calls have taken since the last report, in any number of pieces.
    call_times: list[float] = field(default_factory=list)


class Reports:
    """One batch's reports. The first covers the claim, and later ones the calls left running."""

    def __init__(
        self,
        definition: FleetDefinition,
        claim: Claim,
        summary: RefreshSummary,
        *,
        endings: Endings,
        cursors: Cursors,
        turns: Turns,
        clock: Clock,
        blocks_task: bool,
    ) -> None:
        self._definition, self._claim, self._summary = definition, claim, summary
        self._endings, self._cursors, self._turns = endings, cursors, turns
        self._clock, self._blocks_task = clock, blocks_task
        self._next_batch_size = claim.batch_size
        self.count = 0
        #: The calls that the last report left running, and those that it stored as stuck.
        self.unreported: set[int] = set()
        self.stuck: set[int] = set()

    def next_report(
        self,
        started: int,
        running: set[int],
        stuck: set[int],
        seconds: float,
        seconds_to_start: float = math.inf,
    ) -> Report:
        """Sum up the calls that have ended since the last report, `seconds` into the batch.

        `seconds_to_start` is how long the batch took to start its calls.
        """
        claim, endings, next_in = self._claim, self._endings, self._turns.asked_for
        problems, first = endings.problems, not self.count
        if first:
            ended = started - len(running)
            # An account of a range that has no record and succeeds needs no outcome.
            unusual = [*claim.records, *problems, *self._cursors.checkpointed]
            if claim.turn is not None:
                unusual += (at for at in range(started) if at not in next_in)
            named = {at for at in unusual if at < started} - running
            done: Iterable[int] = (at for at in reversed(range(started)) if at not in running)
            planned = [at for at in list(next_in) if at not in running]
            self._resize(started, seconds, seconds_to_start)
        else:
            done = named = self.unreported - running
            ended, planned = len(named), [at for at in named if at in next_in]
        troubled = named & problems.keys()
        now = self._clock.later(claim.claimed_at, seconds)
        outcomes = [self._outcome(at, now) for at in named]
        succeeded = ended - len(troubled)
        verdicts = Counter(outcome.verdict for outcome in outcomes)
        failed, bulk = verdicts["failed"] + verdicts["failed_apart"], self._definition.bulk or 1
        self._summary.count(succeeded, failed, put_off=verdicts["put_off"] + verdicts["waitlisted"])

        was_sound = [at for at in troubled if not claim.was_failing(at)]
        newly_failed = (at for at in was_sound if isinstance(problems[at], Failure))
        first_failures = round(sum(endings.shares.get(at, 1) for at in newly_failed))
        unstarted = range(started, len(claim.ids) if first else started)
        resume_after = claim.key(started - 1) if started else claim.low
        new_cursors = self._cursors.changed
        with_cursor = list(new_cursors) if first else named & new_cursors.keys()
        call_times = [endings.call_times.pop() for _ in range(len(endings.call_times))]
        # This account has killed a process before, so the next crash marks it as failed.
        has_just_killed = any(claim.record(at).error == DIED for at in running)
        self.count += 1
        self.unreported, self.stuck = running, stuck
        return Report(
            number=self.count,
            outcomes=outcomes + claim.skipped if first else outcomes,
            cursors={
                claim.key(at): new_cursors[at]
                for at in with_cursor
                if at not in running and at not in troubled
            },
            next_in=self._turns.next_in_lists([at for at in planned if at not in troubled]),
            succeeded=succeeded,
            failed=failed,
            put_off=verdicts["put_off"],
            calls_ok=math.ceil(succeeded / bulk),
            first_failures=first_failures,
            repeat_failures=max(0, math.ceil(failed / bulk) - first_failures),
            canary=next((claim.key(at) for at in done if at not in troubled), None),
            stalls=int(self._blocks_task and any(at in endings.timeouts for at in was_sound)),
            calls=math.ceil(ended / bulk),
            busy_us=round(sum(call_times) * 1e6),
            tracebacks=dict(endings.tracebacks) if failed else {},
            batch_size=self._next_batch_size,
            resume_after=resume_after if unstarted else None,
            unstarted=[claim.key(at) for at in unstarted] if claim.slot is None else [],
            running=[claim.key(at) for at in running],
            stuck=[claim.key(at) for at in stuck],
            deaths=self._definition.fatal_deaths - 1 if has_just_killed else 0,
        )

    def _outcome(self, at: int, now: int) -> Outcome:
        claim, problem = self._claim, self._endings.problems.get(at)
        if isinstance(problem, Outcome):
            return problem
        key = claim.key(at)
        if problem is None:
            return Outcome(key, "ok", claim.record_of_success, self._turns.served(at) or "")
        record = claim.record(at).after_failure(problem.reason, now, fatal=problem.fatal)
        next_try, cause = self._turns.after_failure(at, record.failures, now), problem.cause
        if at in self._endings.slow_failures or next_try.kind == "backoff":
            # Sweeps skip the account from now on, so its regular turns are planned here too.
            return Outcome(key, "failed_apart", record, next_try.at, cause)
        return Outcome(
            key, "failed", record, next_try.at if next_try.kind == "retry" else "", cause
        )

    def _resize(self, started: int, seconds: float, seconds_to_start: float) -> None:
        # A batch that was cut down after a death says nothing about the handler's pace.
        if not self._claim.deaths:
            # A batch that had only a share of a pool's places has used that share of its time.
            # Otherwise calls of over half a second would shrink every batch, down to one account.
            places = self._definition.calls_at_once * (self._definition.bulk or 1)
            seconds = min(seconds, max(seconds * started / places, seconds_to_start))
            fitting = batch_sizes.next_batch_size(self._claim.batch_size, started, seconds)
            most = self._cursors.batch_limit
            self._next_batch_size = min(
                fitting, most, batch_sizes.MAX_NEXT_IN if self._turns.asked_for else most
            )
