"""A fleet as the manual describes it, with no pages, marks, ranges or shared records.

It is told what users and workers do and what the store answers, and asserts that this is allowed.
"""

from collections import Counter
from dataclasses import replace

from acctsched import slot_of
from tests.store.model_accounts import CATCH_UP, LEASE, TICK, TIMEOUT, Account, Lease, Sweep
from tests.store.model_limits import Limits


class BaseModel:
    """What this model shares with the one in model_schedules.py: accounts, leases and a copy."""

    def __init__(self, period):
        self.period = self.wanted_period = period
        self.now = self.claims = self.copy_ends = 0
        self.accounts, self.leases = {}, []
        self.limits = Limits()
        # The accounts that are in another fleet, where nothing runs.
        self.away = {}

    @property
    def step(self):
        return self.now // TICK

    @property
    def is_copying(self):
        return self.now < self.copy_ends

    def is_claimed(self, account_id):
        return any(account_id in lease.accounts for lease in self.leases)

    def is_stuck(self, account_id):
        return any(account_id in lease.stuck for lease in self.leases)

    def refresh_now(self, account_id):
        self.accounts[account_id].ask(self.claims + 1)

    def retry(self):
        due = [each for each in self.accounts.values() if each.error and each.may_start(self.now)]
        for account in due:
            account.retry_at = self.now
        return len(due)

    def recover(self):
        for lease in [each for each in self.leases if each.deadline <= self.now]:
            self.leases.remove(lease)
            if lease.slot is None:
                for each, account in (lease.accounts | lease.hidden).items():
                    account.extra_calls += each not in lease.stuck

    def begin_copy(self):
        assert self.wanted_period != self.period
        assert not self.leases
        assert not self.is_copying
        self.copy_ends = self.now + LEASE

    def _lease(self, slot, ids):
        assert not self.is_copying
        assert len(set(ids)) == len(ids)
        for each in ids:
            assert each in self.accounts, f"{each} is not a member"
            assert self.accounts[each].may_start(self.now), self.accounts[each]
            assert not self.is_claimed(each), f"{each} is in two claims"
        self.claims += 1
        accounts = {each: self.accounts[each] for each in ids}
        return Lease(self.claims, self.now, self.now, self.now + LEASE, slot, accounts)

    def _keep_leased(self, lease, running, stuck):
        """After a report, a lease covers only the calls that go on."""
        going_on = {*running, *stuck}
        lease.accounts = {each: held for each, held in lease.accounts.items() if each in going_on}
        lease.slot, lease.stuck, lease.hidden = None, set(stuck), {}
        lease.deadline = self.now + LEASE
        if not lease.accounts:
            self.leases.remove(lease)

    def _as_moved(self, account, *, is_held):
        account = replace(account, is_slow=False, has_request=False)
        if is_held:
            account.not_before = max(account.not_before, self.now + TIMEOUT + LEASE)
            account.retry_at = account.not_before
        return account

    def _range_leases(self, slot):
        return [lease for lease in self.leases if lease.slot == slot]

    def _is_held(self, account_id):
        """By itself, and not as part of a sweep."""
        alone = self._range_leases(None)
        return any(account_id in lease.accounts or account_id in lease.hidden for lease in alone)


class Model(BaseModel):
    def __init__(self, period):
        super().__init__(period)
        self.turns, self.sweeps = {}, {}
        self.catch_ups = Counter()

    def due_by(self, account):
        turn = self.turns[self._slot(account.id)] * TICK
        if account.is_owed_a_call(self.now):
            return self.now
        return min(turn, account.retry_at or turn) if account.may_start(self.now) else turn

    def add(self, ids):
        new = set(ids) - self.accounts.keys()
        self.accounts |= {each: Account(each) for each in sorted(new)}
        self._plan_turns(self.step + 1)
        return len(new)

    def remove(self, ids):
        gone = {self.accounts.pop(each) for each in set(ids) & self.accounts.keys()}
        for sweep in self.sweeps.values():
            sweep.left.difference_update(gone)
        self._plan_turns(self.step + 1)
        return len(gone)

    def move_away(self, ids, held):
        """`held` has the ids that a lease covers, whose calls may go on after the move."""
        leaving = [each for each in ids if each in self.accounts and not self.is_stuck(each)]
        for each in leaving:
            self.away.setdefault(each, self._as_moved(self.accounts[each], is_held=each in held))
        return self.remove(leaving)

    def move_back(self, ids):
        returning = [self.away.pop(each) for each in ids]
        for account in (each for each in returning if each.id not in self.accounts):
            self.accounts[account.id] = account
            if sweep := self.sweeps.get(self._slot(account.id)):
                sweep.left.add(account)
                sweep.excused.add(account)
        self._plan_turns(self.step + 1)
        return len(returning)

    def claim(self, slot, ids, *, is_probe):
        self.limits.claim(self.now, len(ids), is_probe=is_probe)
        lease = self._lease(slot, ids)
        if slot is None:
            self._claim_alone(lease, is_probe)
        else:
            self._claim_in_sweep(lease)
        self.leases.append(lease)
        return lease

    def find_nothing(self):
        """A claim came back empty-handed, so all that is owed must be waiting for a lease."""
        if self.is_copying or (self.wanted_period != self.period and self.leases):
            return
        assert self.wanted_period == self.period, "the copy has not begun"
        if self.limits.may_hold_back(self.now):
            return
        is_delayed = self.limits.may_delay_sweeps(self.now)
        assert is_delayed or not self._startable_turns(), "a sweep is due"
        is_behind = any(turn < self.step for turn in self.turns.values())
        for each, account in self.accounts.items():
            if account.is_owed_a_call(self.now) and not (account.is_slow and is_behind):
                is_covered = self._is_held(each) or self._range_leases(self._slot(each))
                assert is_covered, f"{account} is due"

    def report(self, lease, endings, running, stuck):
        """`endings` is by id. The accounts that are in none of these three never started."""
        for each, account in lease.accounts.items():
            has_started = each in endings or each in running or each in stuck
            if lease.slot is not None and has_started:
                self.sweeps[lease.slot].left.discard(account)
            if each in endings:
                turn = self._next_turn(self._slot(each), self.step + 1)
                account.end_call(endings[each], lease, self.now, turn)
                account.cursor = lease.number if endings[each] == "ok" else account.cursor
            elif each in running:
                account.want(lease.number)
            elif lease.slot is None and not has_started and each not in lease.stuck:
                account.extra_calls += 1
        self._keep_leased(lease, running, stuck)

    def close_sweep(self, slot):
        sweep = self.sweeps.pop(slot)
        assert not self._range_leases(slot), "the sweep was closed under a lease"
        assert sweep.left <= sweep.excused, f"the sweep lost {sweep.left - sweep.excused}"

    def change_layout(self):
        first = min([self.step, *self.turns.values(), *self._open_turns().values()])
        self.period, self.turns, self.sweeps = self.wanted_period, {}, {}
        self._plan_turns(first)
        for account in self.accounts.values():
            account.earliest_success = 0

    def _claim_alone(self, lease, is_probe):
        for each, account in self.accounts.items():
            if each in lease.accounts:
                account.claim_alone(lease.number, self.now, may_be_probe=is_probe)
            elif not account.may_start(self.now):
                lease.hidden[each] = account
                if account.is_parked:
                    account.waive(self.now)

    def _claim_in_sweep(self, lease):
        slot, startable = lease.slot, self._startable_turns()
        turn = self.sweeps[slot].turn if slot in self.sweeps else startable.get(slot)
        assert turn is not None, f"slot {slot} is early"
        assert all(turn <= other for other in startable.values()), "an older turn is waiting"
        if slot not in self.sweeps:
            members = {
                account for each, account in self.accounts.items() if self._slot(each) == slot
            }
            self.sweeps[slot] = Sweep(turn, self.now, members, set())
            self.turns[slot] = self._next_turn(slot, self.step + 1)
            self.catch_ups[self.step] += slot != self.step % self.period
        sweep = self.sweeps[slot]
        assert sweep.left >= set(lease.accounts.values()), "a call is early or repeated"
        latest_turn = self._next_turn(slot, sweep.began // TICK + 1) - self.period
        sweep.excused.update(
            each
            for each in sweep.left
            if each.is_slow
            or not each.may_start(self.now)
            or self._is_held(each.id)
            or each.served_ahead_at >= latest_turn * TICK
        )
        lease.began = sweep.began

    def _startable_turns(self):
        may_catch_up = self.catch_ups[self.step] < CATCH_UP
        due = {
            slot: turn
            for slot, turn in self.turns.items()
            if turn <= self.step and (may_catch_up or slot == self.step % self.period)
            if slot not in self.sweeps
        }
        return due | {
            slot: turn for slot, turn in self._open_turns().items() if self._has_work(slot)
        }

    def _open_turns(self):
        return {slot: sweep.turn for slot, sweep in self.sweeps.items()}

    def _has_work(self, slot):
        sweep, leases = self.sweeps[slot], self._range_leases(slot)
        held = {account for lease in leases for account in lease.accounts.values()}
        return not leases or bool(sweep.left - sweep.excused - held)

    def _plan_turns(self, first):
        filled = {self._slot(each) for each in self.accounts}
        self.turns = {slot: self.turns.get(slot, self._next_turn(slot, first)) for slot in filled}

    def _slot(self, account_id):
        return slot_of(account_id, self.period)

    def _next_turn(self, slot, first):
        return first + (slot - first) % self.period
