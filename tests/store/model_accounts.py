"""What the model knows of one account, and of the leases and sweeps that it can be in."""

from dataclasses import dataclass, field
from typing import NamedTuple

TICK, LEASE = 60_000, 30_000
RETRIES, CATCH_UP = 2, 1
PUT_OFF = 70_000
TIMEOUT = 60_000
# The quota allows so many calls in a tick, and so many at once.
RATE, IN_FLIGHT = 6, 3
SLOW = "No answer for a long time."


@dataclass(eq=False)
class Account:
    """Removing an id and adding it again makes a new one."""

    id: object
    # When its latest successful refresh began, and how much earlier `last_success` may be.
    succeeded_at: int | None = None
    earliest_success: int = 0
    # The start of its latest success that may have served a turn ahead of that turn's sweep.
    served_ahead_at: int = -1
    # When the first call began of a refresh that has been put off.
    first_call: int | None = None
    # Its last call was a slow failure, so sweeps may pass it by.
    is_slow: bool = False
    failures: int = 0
    error: str | None = None
    cursor: int | None = None
    is_parked: bool = False
    not_before: int = 0
    retry_at: int | None = None
    # It must be called by the claim of this number, or a later one.
    wanted_from: int | None = None
    # How many calls it may get outside its turns and retries.
    extra_calls: int = 0
    has_request: bool = False

    def may_start(self, now):
        return not self.is_parked and self.not_before <= now

    def retry_is_due(self, now):
        return self.retry_at is not None and self.retry_at <= now

    def is_owed_a_call(self, now):
        return self.may_start(now) and (self.wanted_from is not None or self.retry_is_due(now))

    def want(self, claim_number):
        self.wanted_from = max(self.wanted_from or 0, claim_number)

    def ask(self, claim_number):
        self.want(claim_number)
        self.extra_calls += not self.has_request
        self.has_request = True

    def claim_alone(self, claim_number, now, *, may_be_probe):
        if not (self.retry_is_due(now) or may_be_probe):
            assert self.extra_calls, f"{self} was claimed though nothing is due"
            self.extra_calls -= 1
        self.has_request = False
        self.want(claim_number)

    def waive(self, now):
        """What falls due while it is parked may be dropped."""
        self.wanted_from = None
        if self.retry_is_due(now):
            self.retry_at = None
            self.extra_calls += 1

    def end_call(self, ending, lease, now, regular_turn):
        self.retry_at, self.not_before, self.is_slow = None, 0, ending == SLOW
        if lease.number >= (self.wanted_from or 0):
            self.wanted_from = None
        if ending == "ok":
            self.succeeded_at = lease.claimed_at if self.first_call is None else self.first_call
            self.earliest_success, self.first_call = min(lease.began, self.succeeded_at), None
            self.failures, self.error = 0, None
            if self.id in lease.irregular or (lease.slot is None and not lease.is_request):
                self.served_ahead_at = self.succeeded_at
        elif ending == "parked":
            self.is_parked = True
        elif ending in ("put off", "hold"):
            self.first_call = lease.claimed_at if self.first_call is None else self.first_call
            self.retry_at = self.not_before = now + PUT_OFF
        else:
            self.failures, self.error = self.failures + 1, ending
            retry = now // TICK + 2 ** (self.failures - 1)
            if self.failures <= RETRIES and retry < regular_turn:
                self.retry_at = retry * TICK
            elif self.is_slow:
                self.retry_at = regular_turn * TICK

    def check(self, last_success, failures, error, cursor):
        assert (failures, error, cursor) == (self.failures, self.error, self.cursor), self
        if self.succeeded_at is None:
            assert last_success is None, f"{self} has never succeeded"
        else:
            assert last_success is not None, f"{self} has lost its success"
            assert self.earliest_success <= last_success <= self.succeeded_at, self


class Sweep(NamedTuple):
    turn: int
    began: int
    # The accounts that it has yet to call, and those of them that it may pass by.
    left: set
    excused: set


@dataclass(eq=False)
class Lease:
    number: int
    claimed_at: int
    # When its sweep began; without one, when it was claimed.
    began: int
    deadline: int
    # Until its first report, if it holds a part of a sweep.
    slot: int | None
    accounts: dict
    is_request: bool = False
    # The ids in a sweep's claim that have a record. Their calls stand for the latest turn.
    irregular: set = field(default_factory=set)
    # Their outcome is stored, but their calls go on.
    stuck: set = field(default_factory=set)
    # Those that it may hold without calling them: those parked or put off at its claim.
    hidden: dict = field(default_factory=dict)
    # The milliseconds that each success has asked for with `next_in`.
    intervals: dict = field(default_factory=dict)
    # Where accounts have schedules: the turn for which a sweep has claimed each.
    turns: dict = field(default_factory=dict)
