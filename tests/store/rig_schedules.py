"""The rig for a fleet whose accounts have schedules. It also checks that Redis's indexes agree."""

from collections import Counter

from acctsched import slot_of
from acctsched.fleets.members import pages
from acctsched.fleets.schedules import SLOTS_PER_SCHEDULE, Schedule
from acctsched.fleets.stored_accounts import read_accounts
from tests.store.model_accounts import TICK
from tests.store.model_schedules import PLANS, ScheduleModel
from tests.store.rig import AT_REST, Rig

_TEXTS = {None: None} | {plan: Schedule.of(plan.given, TICK, "a plan").text for plan in PLANS}
# A fleet whose own schedule is a cron keeps these two even when it is empty.
_OF_A_CRON = {"schedules", "reviews"}
_OF_SCHEDULES = {"catch_ups", "coming_turns", "directory", "schedule_numbers", "schedule_sizes"}
_HASHES = ("records", "parked", "unfinished", "waiting_since", "reschedules")
_SORTED_SETS = ("by_age", "failing", "retry", "requested", "rerun", "slow", "first_runs")
_SORTED_SETS += ("failing_since", "open_requests")


class ScheduleRig(Rig):
    model_class = ScheduleModel
    at_rest = AT_REST | _OF_A_CRON | _OF_SCHEDULES

    def __init__(self, sim, fleet, other, period):
        super().__init__(sim, fleet, other, period)
        self.model.has_first_runs = self.definition.first_run == "now"

    def add(self, ids):
        super().add(ids)
        self._see_newcomers()

    def add_pairs(self, pairs):
        added = self.fleet.add(_as_given(pairs))
        assert added == self._add_pairs_to_model(pairs)[0]
        self._see_newcomers()
        self._see_changes(at_once=dict(pairs))

    def sync(self, ids, pairs=()):
        model, listed = self.model, {*ids, *dict(pairs)}
        changes = self.fleet.sync([*ids, *_as_given(pairs)], force=True)
        added, rescheduled = self._add_pairs_to_model(pairs)
        assert (changes.added, changes.rescheduled) == (added + model.add(ids), rescheduled)
        assert changes.removed == model.remove(model.accounts.keys() - listed)
        self._see_newcomers()
        self._see_changes()
        self.compare_listings()

    def reschedule(self, ids, plan):
        assert self.fleet.reschedule(ids, plan and plan.given) == self.model.reschedule(ids, plan)
        self._see_changes(at_once=ids)

    def reset(self, ids):
        assert self.fleet.reset(ids) == self.model.reset(ids)
        self._see_newcomers()

    def park(self, ids):
        for each in ids:
            self.fleet.park(each)
            self.model.park(each)

    def unpark_all(self):
        parked = [each for each in self.model.accounts.values() if each.is_parked]
        super().unpark_all()
        for account in parked:
            self.model.owe_first_run(account)

    def wait(self, ms):
        step = self.model.step
        super().wait(ms)
        if self.model.step > step:
            self.model.catches_up_late = bool(self.stored.members("sweeps"))
        self.model.pass_time(ms)

    def tick(self):
        super().tick()
        self.model.has_ticked = not self.model.is_copying
        self._see_changes()

    def copy(self, meanwhile=lambda: None):
        def see_changes_first():
            self._see_changes(at_once=self.model.accounts)
            meanwhile()

        super().copy(see_changes_first)

    def compare(self):
        found = super().compare()
        for account, actual in zip(self.model.accounts.values(), found, strict=True):
            assert actual.schedule == _TEXTS[account.wanted], account
        self._check_indexes(found)

    def compare_listings(self):
        super().compare_listings()
        plans = Counter(each.plan for each in self.model.accounts.values())
        own, *others = (each.accounts for each in self.fleet.schedules())
        assert (own, others) == (plans.pop(None, 0), sorted(plans.values(), reverse=True))

    def drain(self):
        """At rest each account is due in its own turn, and its removal leaves nothing behind."""
        super().drain()
        model, stored = self.model, self.stored
        assert model.period == model.wanted_period
        for account, actual in self._read(model.accounts.values()):
            assert account.plan == account.wanted
            assert actual.next_due == model.next_turn(account) * TICK, account
        self.remove(list(model.accounts))
        self.tick()
        left = self._keys_in_namespace() - {"slots", "tracebacks", "origins", "canaries"}
        assert left <= (_OF_A_CRON if model.period.is_cron else set())
        assert all(int(slot) < SLOTS_PER_SCHEDULE for slot in stored.field_names("slots"))
        assert set(stored.field_names("schedules")) <= {"0"}
        assert not self.store.client.exists(stored.cursors_key)

    def work(self, *arguments, **options):
        self.tick()
        super().work(*arguments, **options)

    def _add_pairs_to_model(self, pairs):
        added = sum(self.model.add([each], plan) for each, plan in pairs)
        return added, sum(self.model.reschedule([each], plan) for each, plan in pairs)

    def _read(self, accounts):
        stored = self.stored
        found = read_accounts(stored, [stored.key_of(each.id) for each in accounts])
        return zip(accounts, found, strict=True)

    def _see_newcomers(self):
        newcomers, self.model.newcomers = self.model.newcomers, []
        for account, actual in self._read(newcomers):
            if actual.record.not_before:
                covering = [each.lease for each in self.holders if each.has_claimed(actual.key)]
                self.model.hold_back(account, actual.record.not_before, covering)

    def _see_changes(self, at_once=()):
        """Tell the model which changes have been made. Those of `at_once` wait only for a lease."""
        model = self.model
        waiting = [each for each in model.accounts.values() if each.plan != each.wanted]
        for account, actual in self._read(waiting) if waiting else ():
            if pages.slot_of_key(actual.key) == actual.slot:
                model.make_change(account)
            elif account.id in at_once and model.has_ticked:
                token = pages.token_of_key(actual.key)
                has_old_call = model.leases and self.stored.read_fields("departed", [token])[0]
                assert actual.running or has_old_call, f"{account} waits for no lease"

    def _claim_in_model(self, claim, size):
        # A range is widened by a guess at how many of its accounts have called `next_in`.
        assert len(claim.ids) <= size or (
            claim.slot is not None and self.stored.count_fields("next_in")
        )
        if claim.turn is not None:
            return self.model.claim_next_in(claim.ids, claim.turn)
        if claim.slot is None:
            return self.model.claim_alone(claim.ids)
        began, is_extra = self.stored.slot_states([claim.slot])[0].began, claim.sweep_began is None
        if is_extra:
            # It also ends the `next_in` of an account that it passes by as leased.
            leased = [
                each for each in self.model.accounts.values() if self.model.is_claimed(each.id)
            ]
            for account, actual in self._read(leased):
                if not self.stored.read_fields("next_in", [pages.token_of_key(actual.key)])[0]:
                    account.next_in = None
        return self.model.claim_in_sweep(claim.slot, claim.ids, began, is_extra=is_extra)

    def _after_report(self, slot):
        self._see_changes()

    def _has_layout(self, stored):
        return stored.schedule.text == _TEXTS[self.model.period]

    def _every(self, period):
        return period.given

    def _longest_period(self):
        return max(plan.cycle for plan in PLANS)

    def _check_indexes(self, found):
        stored, model = self.stored, self.model
        keys = [
            pages.slot_prefix(pages.slot_of_key(indexed.last_key)) + entry[:-1]
            for indexed, text in stored.pages()
            for entry in pages.read_entries(text, 0)
        ]
        assert keys == sorted(each.key for each in found), "an account is not in exactly one slot"

        reading = self.store.client.pipeline(transaction=False)
        counts = ("sizes", "schedule_sizes", "next_in_counts")
        hashes = (*counts, *_HASHES, "schedule_numbers", "directory", "next_in")
        sorted_sets = (*_SORTED_SETS, "turns", "next_in_turns")
        for name in hashes:
            reading.hgetall(stored.redis_key(name))
        for name in sorted_sets:
            reading.zrange(stored.redis_key(name), 0, -1)
        held = dict(zip((*hashes, *sorted_sets), reading.execute(), strict=True))

        for account, actual in zip(model.accounts.values(), found, strict=True):
            number = int(held["schedule_numbers"][_TEXTS[account.plan]]) if account.plan else 0
            place = slot_of(account.id, model.plan_of(account).slots)
            assert pages.slot_of_key(actual.key) == number * SLOTS_PER_SCHEDULE + place, account
        key_of = {pages.token_of_key(key): key for key in keys}
        assert held["next_in"].keys() <= key_of.keys(), "next_in has the token of no member"
        with_next_in = {key_of[token] for token in held["next_in"]}
        for account, actual in zip(model.accounts.values(), found, strict=True):
            assert (actual.key in with_next_in) == bool(account.next_in), account
        slots = list(map(pages.slot_of_key, keys))
        numbers = [slot // SLOTS_PER_SCHEDULE for slot in slots if slot >= SLOTS_PER_SCHEDULE]
        expected = slots, numbers, map(pages.slot_of_key, with_next_in)
        for name, counted in zip(counts, expected, strict=True):
            assert {int(key): int(size) for key, size in held[name].items()} == Counter(counted)
        assert set(map(int, held["turns"])) == set(slots)
        listed = "".join(held["directory"].values()).count(pages.SEPARATOR)
        assert listed == stored.number("scheduled") == len(numbers)
        for name in (*_HASHES, *_SORTED_SETS):
            assert set(held[name]) <= set(keys), f"{name} has the key of no member"
        assert set(held["next_in_turns"]) <= with_next_in
        assert not with_next_in & held["records"].keys()


def _as_given(pairs):
    return [(each, plan and plan.given) for each, plan in pairs]
