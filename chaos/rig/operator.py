"""Edits fleets and jobs all through the run, and notes what it was told."""

import itertools
import random
import time
from datetime import UTC, datetime, timedelta

from acctsched import AcctschedError, Cron
from chaos import ledger, plan


class Operator:
    def __init__(self, scheduler, seed):
        self._scheduler, self._chance = scheduler, random.Random(seed)
        self._fleets = scheduler.declared_fleets
        self._members = {name: set() for name, each in plan.FLEETS.items() if each.restless}
        self._parked = {name: set() for name in self._members}
        self._labels = itertools.count()
        # The names of each account's schedules so far, in the fleet "plans".
        self._schedules = {}

    def load(self):
        for name, each in plan.FLEETS.items():
            self._add_ids(name, each.steady)
        for name in plan.RECURRING:
            ledger.note("series", id=name, due=self._scheduler.describe(name).next_due.timestamp())

    def work_until(self, stop):
        edits = [self._add, self._add, self._remove, self._sync, self._park, self._ask]
        jobs = [self._schedule, self._schedule, self._call_later, self._cancel, self._replace]
        while not stop.wait(0.3):
            self._chance.choice(edits)(self._chance.choice(list(self._members)))
            self._chance.choice(jobs)()
            if self._chance.random() < 0.5:
                self._reschedule(by=self._chance.choice(["reschedule", "reschedule", "sync"]))
            if self._chance.random() < 0.02:
                self._pause("changing")
            if self._chance.random() < 0.1:
                self._burst()

    def _add(self, name):
        ids = self._some(set(plan.FLEETS[name].restless) - self._members[name])
        self._add_ids(name, ids)
        self._members[name].update(ids)

    def _add_ids(self, name, ids):
        if name != "plans":
            self._edit("add", name, ids, self._fleets[name].add, ids)
            return
        self._schedules |= {each: [self._chance.choice(list(plan.SCHEDULES))] for each in ids}
        began, _ = until_done(self._fleets[name].add, self._pairs(ids))
        for each in ids:
            schedule = self._schedules[each][-1]
            ledger.note(
                "edit", action="add", group=name, ids=[each], began=began, schedule=schedule
            )

    def _reschedule(self, by):
        """Change one account at random, and one that is likely to be in a call."""
        fleet, now = self._fleets["plans"], time.time()
        members = [*plan.FLEETS["plans"].steady, *self._members["plans"]]
        schedule = self._chance.choice(list(plan.SCHEDULES))
        names = {each: self._schedules.setdefault(each, [None]) for each in members}
        # Going straight back could undo a change that still waits, which the ledger cannot show.
        others = [each for each in members if schedule not in names[each][-2:]]
        due = [each for each in others if plan.SCHEDULES[names[each][-1]].turns(each, now - 1, now)]
        slow = set(due).intersection(plan.SLOW_ON_PLANS)
        ids = sorted({*self._some(others)[:1], *self._some(slow or due)[:1]})
        for each in ids:
            names[each].append(schedule)
        if by == "sync":
            began, _ = until_done(fleet.sync, self._pairs(members))
        else:
            began, _ = until_done(fleet.reschedule, ids, _as_given(schedule))
        facts = {"group": "plans", "ids": ids, "began": began, "schedule": schedule, "by": by}
        ledger.note("edit", action="reschedule", **facts)

    def _pairs(self, ids):
        return [(each, _as_given(self._schedules[each][-1])) for each in ids]

    def _remove(self, name):
        ids = self._some(self._members[name])
        self._edit("remove", name, ids, self._fleets[name].remove, ids)
        self._forget(name, ids)

    def _sync(self, name):
        fleet, members = plan.FLEETS[name], self._members[name]
        coming, going = self._some(set(fleet.restless) - members), self._some(members)
        members.update(coming)
        self._forget(name, going)
        began, _ = until_done(self._fleets[name].sync, [*fleet.steady, *members])
        ledger.note("edit", action="add", group=name, ids=coming, began=began)
        ledger.note("edit", action="remove", group=name, ids=going, began=began)

    def _park(self, name):
        for each in self._some(self._members[name])[:1]:
            action = "unpark" if each in self._parked[name] else "park"
            self._edit(action, name, [each], getattr(self._fleets[name], action), each)
            self._parked[name] ^= {each}

    def _ask(self, name):
        for each in self._some(self._members[name] - self._parked[name]):
            self._edit("ask", name, [each], self._fleets[name].refresh_now, each)

    def _pause(self, name):
        self._edit("pause", name, [None], self._fleets[name].pause)
        time.sleep(3)
        self._edit("resume", name, [None], self._fleets[name].resume)

    def _schedule(self, name=None, seconds_ahead=0):
        label = f"job-{next(self._labels)}"
        at = datetime.now(UTC) + timedelta(seconds=seconds_ahead + self._chance.uniform(0, 3))
        arguments = [label, self._chance.uniform(0, 0.5)]
        until_done(self._scheduler.schedule, name or label, "once", at=at, args=arguments)
        ledger.note("planned", id=label, due=at.timestamp())
        return label

    def _burst(self):
        """Schedule enough quick runs at once for batches, with a slow one, and cancel another."""
        labels = [f"burst-{next(self._labels)}" for _ in range(plan.BURST)]
        at = datetime.now(UTC) + timedelta(seconds=0.5)
        slow, cancelled = self._chance.sample(labels, 2)

        def schedule_all():
            with self._scheduler.bulk() as jobs:
                for label in labels:
                    jobs.schedule(label, "burst", at=at, args=[label, 0.3 * (label == slow)])

        until_done(schedule_all)
        for label in labels:
            ledger.note("planned", id=label, due=at.timestamp())
        self._edit("remove", "once", [cancelled], self._scheduler.cancel, cancelled)

    def _call_later(self):
        label, delay = f"call-{next(self._labels)}", self._chance.uniform(0, 3)
        due = time.time() + delay
        try:
            self._scheduler.call_later(delay, "once", label, 0.1)
        except AcctschedError:  # it may or may not be stored, and a second try would be a new job
            ledger.note("planned", id=label, due=due, perhaps=True)
        else:
            ledger.note("planned", id=label, due=due)

    def _cancel(self):
        label = self._schedule(seconds_ahead=0.3)
        self._edit("remove", "once", [label], self._scheduler.cancel, label)

    def _replace(self):
        label = self._schedule(seconds_ahead=0.3)
        began = time.time()
        self._schedule(name=label)
        ledger.note("edit", action="remove", group="once", ids=[label], began=began)

    def _some(self, ids):
        return self._chance.sample(sorted(ids), min(len(ids), 2))

    def _forget(self, name, ids):
        self._members[name].difference_update(ids)
        self._parked[name].difference_update(ids)
        for each in ids if name == "plans" else ():
            self._schedules.pop(each, None)

    def _edit(self, action, group, ids, method, *arguments):
        began, tries = until_done(method, *arguments)
        ledger.note("edit", action=action, group=group, ids=ids, began=began, tries=tries)


def _as_given(name):
    schedule = plan.SCHEDULES[name]
    if schedule.cron:
        return Cron(schedule.cron, spread=f"{schedule.slots}s")
    return name and f"{schedule.period}s"


def until_done(method, *arguments, **named):
    """Any refusal is tried again, as the docs say is safe. Returns the start, and the tries."""
    began, tries = time.time(), 1
    while True:
        try:
            method(*arguments, **named)
            return began, tries
        except AcctschedError:
            if time.time() > began + 60:
                raise
            tries += 1
            time.sleep(0.1)
