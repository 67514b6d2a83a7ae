"""A fleet whose accounts have their own schedules, as the manual describes it.

It has no sweeps. It notes which calls each account is owed as time passes, and requires them to
have been made whenever a worker finds nothing to do.
"""

from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from acctsched import Cron, slot_of
from tests.store.model import BaseModel
from tests.store.model_accounts import LEASE, TICK, TIMEOUT, Account


class Plan(NamedTuple):
    """A schedule, whose turns are worked out here without the package's cron rules."""

    given: object
    # Its turns are at these steps of each cycle, and an account's are up to `slots` steps later.
    slots: int
    cycle: int
    matches: tuple = (0,)

    @property
    def is_cron(self):
        return isinstance(self.given, Cron)

    def turn_after(self, account_id, step):
        return next(each for each in count(step + 1) if self._is_turn(account_id, each))

    def turn_until(self, account_id, step):
        return next(each for each in count(step, -1) if self._is_turn(account_id, each))

    def _is_turn(self, account_id, step):
        return (step - slot_of(account_id, self.slots)) % self.cycle in self.matches


PLANS = [
    *(Plan(f"{steps}m", steps, steps) for steps in (2, 1, 3, 5)),
    Plan(Cron("*/4 * * * *", spread="3m"), 3, 4),
    # Its spread overlaps its next turn.
    Plan(Cron("*/2 * * * *", spread="5m"), 5, 2),
    Plan(Cron("*/5,1-59/5 * * * *", tz="Asia/Tokyo"), 1, 5, (0, 1)),
]


@dataclass(eq=False)
class Member(Account):
    # The schedule that it was last given, and the one that it is stored by. None is the fleet's.
    wanted: Plan | None = None
    plan: Plan | None = None
    # The step that its last success asked for with `next_in`.
    next_in: int | None = None
    # For each reason to call it, the number of the first claim that can do so.
    owed: dict = field(default_factory=dict)
    # The turn of its plan for which a sweep last called it.
    served: int | None = None
    # The leases of its id in other slots, whose calls it has been made to wait out.
    waits_out: tuple = ()


class ScheduleModel(BaseModel):
    def __init__(self, period):
        super().__init__(period)
        # The accounts that the latest edit has added or reset.
        self.newcomers = []
        self.has_first_runs = self.has_ticked = self.is_passing = False
        # Overdue slots are chosen once a step, but for those that a sweep or a copy is busy with.
        self.catches_up_late = False
        # Every turn up to these steps has been served: of the fleet's schedule, and of the others.
        self._own_served_until = self._served_until = 0

    def is_claimed(self, account_id):
        return any(account_id in lease.accounts for lease in self._leases_for(account_id))

    def is_stuck(self, account_id):
        return any(account_id in lease.stuck for lease in self._leases_for(account_id))

    def plan_of(self, account):
        return account.plan or self.period

    def next_turn(self, account):
        return account.next_in or self.plan_of(account).turn_after(account.id, self.step)

    def due_by(self, account):
        """A change that waits is shown as if it were made."""
        turn = (account.wanted or self.period).turn_after(account.id, self.step)
        return max(turn, self.next_turn(account)) * TICK

    def pass_time(self, ms):
        """Call this once `now` has moved on."""
        earlier = (self.now - ms) // TICK
        self.has_ticked = False
        for each, account in self.accounts.items():
            turn = account.next_in or self.plan_of(account).turn_after(each, earlier)
            # A turn merges with a call in progress.
            if earlier < turn <= self.step and not self.is_claimed(each):
                self._owe(account, "next_in" if account.next_in else "turn")

    def add(self, ids, plan=None):
        new = set(ids) - self.accounts.keys()
        for each in sorted(new):
            self._admit(Member(each, wanted=plan, plan=plan))
        return len(new)

    def remove(self, ids):
        return len([self.accounts.pop(each) for each in set(ids) & self.accounts.keys()])

    def reset(self, ids):
        members = [self.accounts[each] for each in set(ids) & self.accounts.keys()]
        for old in members:
            self._admit(Member(old.id, is_parked=old.is_parked, wanted=old.wanted, plan=old.plan))
        return len(members)

    def hold_back(self, account, until, covering):
        """An id that comes back on another schedule waits until its old call must have ended.

        `covering` has the leases that claimed the id in the slot that it has now come back to.
        """
        assert self.leases, f"{account} waits for no call"
        assert until <= self.now + TIMEOUT + LEASE
        old_leases = [each for each in self.leases if account.id in each.accounts]
        assert all(until >= each.claimed_at + TIMEOUT for each in old_leases)
        account.waits_out = tuple(each for each in old_leases if each not in covering)
        account.not_before = account.retry_at = until
        account.owed.pop("first run", None)

    def reschedule(self, ids, plan):
        members = [self.accounts[each] for each in set(ids) & self.accounts.keys()]
        changed = [account for account in members if account.wanted != plan]
        for account in changed:
            account.wanted = plan
        return len(changed)

    def make_change(self, account):
        """It keeps all that it is owed."""
        assert not self.is_claimed(account.id), f"{account} changed its slot under a lease"
        turn = account.next_in or self.plan_of(account).turn_until(account.id, self.step)
        account.extra_calls += self.is_passing or self._may_be_unserved(account, turn, self.step)
        account.plan, account.next_in, account.served = account.wanted, None, None
        if account.is_slow and account.retry_at:
            account.retry_at = min(account.retry_at, self.next_turn(account) * TICK)

    def park(self, account_id):
        account = self.accounts[account_id]
        account.is_parked, account.next_in, account.owed = True, None, {}

    def owe_first_run(self, account):
        has_history = account.succeeded_at is not None or account.error or account.not_before
        if self.has_first_runs and not has_history:
            account.extra_calls += 1
            self._owe(account, "first run")

    def refresh_all(self):
        self.is_passing = True
        for account in self.accounts.values():
            self._owe(account, "refresh_all")

    def move_away(self, ids, held):
        leaving = [each for each in ids if each in self.accounts and not self.is_stuck(each)]
        for each in leaving:
            account = self._as_moved(self.accounts[each], is_held=each in held)
            if each in held or account.plan != account.wanted:
                account.next_in = None
            account.plan, account.owed, account.served = account.wanted, {}, None
            self.away.setdefault(each, account)
        return self.remove(leaving)

    def move_back(self, ids):
        for account in [self.away.pop(each) for each in ids]:
            self.accounts.setdefault(account.id, account)
            if account.next_in and account.next_in <= self.step:
                self._owe(account, "next_in")
            self.owe_first_run(account)
        return len(ids)

    def change_layout(self):
        """The fleet's own turns begin again, from the oldest that was not served."""
        self.period, self._own_served_until = self.wanted_period, self._served_until - 1
        self.catches_up_late = True
        for account in self.accounts.values():
            account.earliest_success, account.served, account.is_slow = 0, None, False
            if account.plan is None:
                account.owed.pop("turn", None)

    def claim_in_sweep(self, slot, ids, began, *, is_extra):
        lease = self._lease(slot, ids)
        lease.began = began
        assert self.is_passing or not is_extra, "an extra sweep was not asked for"
        for each, account in self.accounts.items() if is_extra else ():
            # The sweep passes these by, and makes them due by themselves.
            account.extra_calls += account.is_slow or self._is_held(each)
        for each, account in lease.accounts.items():
            if is_extra:
                account.next_in = None
                continue
            assert not account.next_in, f"a sweep called {account}"
            turn = self.plan_of(account).turn_until(each, began // TICK)
            assert self._may_be_unserved(account, turn, began // TICK), f"{account} is early"
            lease.turns[each] = turn
        self.leases.append(lease)
        return lease

    def claim_next_in(self, ids, turn):
        lease = self._lease(None, ids)
        for account in lease.accounts.values():
            assert account.next_in == turn <= self.step, f"{account} is early"
        self.leases.append(lease)
        return lease

    def claim_alone(self, ids):
        lease = self._lease(None, ids)
        for each, account in self.accounts.items():
            if each in lease.accounts:
                account.claim_alone(lease.number, self.now, may_be_probe=False)
                account.next_in = None
            elif not account.may_start(self.now):
                lease.hidden[each] = account
                if account.is_parked:
                    account.waive(self.now)
        self.leases.append(lease)
        return lease

    def report(self, lease, endings, running, stuck):
        for each, account in lease.accounts.items():
            if each in lease.turns and (each in endings or each in running):
                account.served = lease.turns.pop(each)
            if each in endings:
                self._end_call(account, endings[each], lease)
            elif each in running:
                account.want(lease.number)
            elif lease.slot is None and each not in lease.stuck:
                account.extra_calls += 1
        self._keep_leased(lease, running, stuck)

    def find_nothing(self):
        """A cron's turns may have run out until a tick, and a sweep under a lease holds others."""
        is_in_sweep = any(lease.slot is not None for lease in self.leases)
        if self.is_copying or (self.wanted_period != self.period and self.leases):
            return
        # A cron fleet keeps its layout until the end of a turn.
        assert self.wanted_period == self.period or self.period.is_cron, "the copy has not begun"
        if is_in_sweep or not self.has_ticked or self.limits.may_delay_sweeps(self.now):
            return
        for each, account in self.accounts.items():
            if account.may_start(self.now) and not self._is_held(each):
                may_wait = {"turn"} if self.catches_up_late else set()
                assert account.owed.keys() <= may_wait, f"{account} has lost a call"
                assert not account.is_owed_a_call(self.now), f"{account} is due"
                account.extra_calls = 0
        if not self.catches_up_late:
            self._own_served_until = self._served_until = self.step
        self.is_passing = False

    def _leases_for(self, account_id):
        account = self.accounts.get(account_id) or Member(account_id)
        return [lease for lease in self.leases if lease not in account.waits_out]

    def _admit(self, account):
        self.accounts[account.id] = account
        self.newcomers.append(account)
        self.owe_first_run(account)

    def _owe(self, account, reason):
        if not account.is_parked:
            account.owed[reason] = self.claims + 1

    def _may_be_unserved(self, account, turn, step):
        served_until = self._served_until if account.plan else self._own_served_until
        return (account.next_in or served_until < turn != account.served) and turn <= step

    def _end_call(self, account, ending, lease):
        account.next_in = None
        account.end_call(ending, lease, self.now, self.next_turn(account))
        account.owed = {why: first for why, first in account.owed.items() if first > lease.number}
        if ending == "ok":
            account.cursor = lease.number
        if account.is_parked:
            account.owed = {}
        elif interval := lease.intervals.get(account.id):
            account.next_in = -(-(self.now + interval) // TICK)
