"""Does each thing both to a real fleet and to its model, and compares them."""

import dataclasses
import itertools
import json
from unittest import mock

import pytest

from acctsched import AcctschedError
from acctsched.control.tick import run_tick
from acctsched.fleets.members.relayout import Copy, copy_to_wanted_layout
from acctsched.fleets.refresh.claims import REQUESTED, claim_batch, renew_batch
from acctsched.fleets.stored import declare_fleet, find_fleet
from acctsched.fleets.stored_accounts import read_accounts
from acctsched.limits.permits import take_permits
from acctsched.storage.connection import FleetChanged
from tests.store.holder import Holder
from tests.store.model import Model
from tests.store.model_accounts import IN_FLIGHT, LEASE, TICK

ALL = 1000
# All that a fleet of healthy accounts keeps in its space.
AT_REST = {"fences", "pages", "sizes", "slots", "turns", "tracebacks", "origins", "canaries"}


class Rig:
    model_class, at_rest = Model, AT_REST

    def __init__(self, sim, fleet, other, period):
        self.sim, self.fleet, self.other, self.store = sim, fleet, other, sim._store
        self.model = self.model_class(period)
        self.holders, self.copier, self.last_reporter = [], None, None
        self.refreshed = 0
        self.declare(period)

    @property
    def stored(self):
        return find_fleet(self.store, self.fleet.name)

    def add(self, ids):
        assert self.fleet.add(ids) == self.model.add(ids)
        self.compare_listings()

    def remove(self, ids):
        assert self.fleet.remove(ids) == self.model.remove(ids)
        self.compare_listings()

    def sync(self, ids):
        changes = self.fleet.sync(ids, force=True)
        assert changes.added == self.model.add(ids)
        assert changes.removed == self.model.remove(self.model.accounts.keys() - set(ids))
        self.compare_listings()

    def move_away(self, ids):
        found = read_accounts(self.stored, list(map(self.stored.key_of, ids)))
        held = set(self.stored.ids_of(each.key for each in found if each.running))
        assert all(
            each in held
            for each in ids
            if each in self.model.accounts and self.model.is_claimed(each)
        )
        if any(each in self.model.accounts and self.model.is_stuck(each) for each in ids):
            with pytest.raises(AcctschedError, match="stay in fleet"):
                self.fleet.move(ids, to=self.other)
            self.model.move_away(ids, held)
        else:
            assert self.fleet.move(ids, to=self.other) == self.model.move_away(ids, held)
        self.compare_listings()

    def move_back(self):
        """But for those whose old call goes on, as either of two outcomes would then be right."""
        ids = [each for each in self.model.away if not self.model.is_claimed(each)]
        assert self.other.move(ids, to=self.fleet) == self.model.move_back(ids)
        self.compare_listings()

    def take_permits(self, process, wanted, *, has_finished):
        limits = self.model.limits
        running = 0 if has_finished else limits.places_of(process)
        permits = take_permits(
            self.store,
            self.fleet.name,
            holder=process,
            running=running,
            wanted=wanted,
            concurrency=IN_FLIGHT + 1,
            within=0,
        )
        limits.grant(self.model.now, process, running, permits.granted)

    def refresh_now(self, ids):
        for each in ids:
            self.fleet.refresh_now(each)
            self.model.refresh_now(each)

    def park(self, ids):
        for each in ids:
            self.fleet.park(each)
            self.model.accounts[each].is_parked = True

    def unpark_all(self):
        parked = [each for each in self.model.accounts.values() if each.is_parked]
        assert self.fleet.unpark_all() == len(parked)
        for account in parked:
            account.is_parked = False

    def declare(self, period):
        every = self._every(period)
        self.definition = dataclasses.replace(self.fleet._code.definition, every=every)
        declare_fleet(self.store, self.definition, overwrite=True)
        self.model.wanted_period = period
        if not self._has_layout(self.stored):
            assert not self.model.accounts
            self.model.change_layout()

    def wait(self, ms):
        self.sim.skip(f"{ms // 1000}s")
        self.model.now += ms
        for holder in self.holders:
            if holder.is_alive:
                assert renew_batch(holder.fleet, holder.claim.holder)
                holder.lease.deadline = self.model.now + LEASE

    def tick(self):
        run_tick(self.sim._runtime)
        self.model.recover()

    def claim(self, size):
        stored, model = self.stored, self.model
        self.store.client.hset(f"{self.store.root}fleet:{stored.name}", "batch_size", size)
        claim, _ = claim_batch(stored, self.definition, ticket=0, room=1)
        model.recover()
        self.see_breaker()
        if claim is None:
            model.find_nothing()
        elif claim.is_copy:
            model.begin_copy()
            self.copier = stored, claim.holder
        else:
            lease = self._claim_in_model(claim, size)
            for at, account in enumerate(lease.accounts.values()):
                _check(account, claim.record(at), claim.cursors.get(at))
            self.holders.append(Holder(self.sim._runtime, stored, self.definition, claim, lease))
        return claim

    def report(self, holder, fates=("ok",), most_started=ALL):
        endings, running, stuck = holder.write_report(itertools.cycle(fates), most_started)
        model, slot = self.model, holder.lease.slot
        if {"hold", "put off"} & set(endings.values()):
            model.limits.put_off(model.now)
        if "hold" in endings.values():
            model.limits.hold(model.now)
        if holder.lease in model.leases:
            assert holder.send_report()
            model.limits.count_failures(holder.last_report.failed)
            self.see_breaker()
            model.report(holder.lease, endings, running, stuck)
            self.refreshed += list(endings.values()).count("ok")
            self._after_report(slot)
        else:
            self._expect_rejection(holder)
        if holder.lease not in model.leases:
            self.holders.remove(holder)
        self.last_reporter = holder

    def see_breaker(self):
        allowance, is_checking = map(self.stored.number, ("allowance", "unconfirmed"))
        when_one = "checking" if is_checking else "open"
        self.model.limits.see_breaker({0: "closed", 1: when_one}.get(allowance, "recovering"))

    def repeat_report(self):
        holder = self.last_reporter
        if holder.lease in self.model.leases:
            assert holder.send_report()
        else:
            self._expect_rejection(holder)

    def copy(self, meanwhile=lambda: None):
        """`meanwhile` runs when the copy is made, but not yet swapped in."""
        (stored, holder), self.copier = self.copier, None
        if not self.model.is_copying:
            with pytest.raises(FleetChanged):
                copy_to_wanted_layout(stored, holder)
            return
        swap_in, interruptions = Copy.swap_in, [meanwhile]

        def swap_in_late(copy, **options):
            while interruptions:
                interruptions.pop()()
            return swap_in(copy, **options)

        with mock.patch.object(Copy, "swap_in", swap_in_late):
            copy_to_wanted_layout(stored, holder)
        self.model.change_layout()
        self.model.copy_ends = 0

    def work(self, size=ALL, fates=("ok",)):
        """One more worker does all that it can start."""
        for _ in range(200):
            if not (claim := self.claim(size)):
                return
            if claim.is_copy:
                self.copy()
            else:
                self.report(self.holders[-1], fates)
        pytest.fail("The work never ends.")

    def compare(self):
        stored, accounts = self.stored, self.model.accounts
        assert self._has_layout(stored)
        assert stored.number("refreshed") == self.refreshed
        assert stored.number("accounts") == len(accounts)
        found = read_accounts(stored, [stored.key_of(each) for each in accounts])
        for account, actual in zip(accounts.values(), found, strict=True):
            _check(account, actual.record, actual.cursor)
            assert (actual.parked is not None) == account.is_parked
            if self.model.is_claimed(account.id):
                assert actual.running
            elif not actual.running:
                assert actual.next_due <= self.model.due_by(account), account
        return found

    def compare_listings(self):
        accounts = self.model.accounts
        assert sorted(self.fleet) == sorted(accounts)
        assert len(self.fleet) == len(accounts)
        assert sorted(self.other) == sorted(self.model.away)
        failing = [each for each in accounts if accounts[each].error]
        assert sorted(self.stored.ids_of(self.stored.members("failing"))) == sorted(failing)

    def drain(self):
        """With no more faults, every account ends up refreshed and needs nothing of its own."""
        model = self.model
        for holder in self.holders:
            holder.is_alive = False
        self.wait(LEASE)
        self.work()
        self.compare()
        self.move_back()
        self.unpark_all()
        for _ in range(30):
            is_held = model.accounts and model.limits.may_hold_back(model.now)
            if not is_held and all(each.may_start(model.now) for each in model.accounts.values()):
                break
            self.wait(TICK)
            self.work()
        else:
            pytest.fail("Work is held back for good.")
        calm_from = model.now
        # A refresh that was put off dates from before the calm, so its account needs another turn.
        for _ in range(2 * self._longest_period()):
            self.wait(TICK)
            self.work()
        self.compare()
        assert all(each.succeeded_at > calm_from for each in model.accounts.values())
        assert self._keys_in_namespace() <= self.at_rest

    def _claim_in_model(self, claim, size):
        assert len(claim.ids) <= size
        is_probe = self.model.limits.breaker in ("checking", "open")
        lease = self.model.claim(claim.slot, claim.ids, is_probe=is_probe)
        lease.is_request = claim.due_set == REQUESTED
        if claim.slot is not None:
            lease.irregular = {claim.ids[at] for at in claim.records}
        return lease

    def _after_report(self, slot):
        if slot is not None and not self.stored.slot_states([slot])[0].is_open:
            self.model.close_sweep(slot)

    def _has_layout(self, stored):
        return stored.slots == self.model.period

    def _every(self, period):
        return f"{period}m"

    def _longest_period(self):
        return self.model.period

    def _keys_in_namespace(self):
        space = f"{self.store.root}{self.stored.namespace}:"
        return {key.removeprefix(space) for key in self.store.client.keys(f"{space}*")}

    def _expect_rejection(self, holder):
        before = self._writes()
        try:
            assert not holder.send_report()
        except FleetChanged:
            assert holder.fleet.fields["space"] != self.stored.fields["space"]
        assert self._writes() == before

    def _writes(self):
        return self.store.client.info("persistence")["rdb_changes_since_last_save"]


def _check(account, record, cursor):
    account.check(record.last_success, record.failures, record.error, json.loads(cursor or "null"))
