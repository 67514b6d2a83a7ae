"""The fault run's checker, on made-up ledgers that are each wrong in one way."""

import itertools
from pathlib import Path

import pytest

import acctsched.store
from chaos import plan
from chaos.judging.figures import side_by_side
from chaos.judging.guarantees import CHECKS
from chaos.judging.history import History
from chaos.sabotage import SABOTAGE

OVER = 80


class Ledger:
    """Sound until it is changed. Account 0 of "plain" is called at 15, 30, 45, 60 and 75."""

    def __init__(self):
        self.notes, self.calls, self._tokens = [], {}, itertools.count()
        members = {"plain": range(15), "broken": plan.BROKEN, "changing": range(60)}
        for group, ids in members.items():
            self.note("edit", 0.5, action="add", group=group, ids=list(ids), began=0.4)
            for member in ids:
                for turn in range(member % 15 or 15, OVER, 15):
                    since = turn - 15 if turn > 15 and group != "broken" else None
                    self.call(turn + 0.1, group, member, since, ok=group != "broken")
        self.final = self.note(
            "final",
            OVER,
            members={group: list(ids) for group, ids in members.items()},
            errors=[list(each) for each in plan.BROKEN.items()],
            job_errors={"failing": "ValueError: no disk"},
            next_due={},
            keys={"acctsched:{s}:meta": 4},
            settings=["beat_schedule"],
        )
        self.note("seed", 0)
        self.note("over", OVER)

    def note(self, event, at, **facts):
        self.notes.append({"event": event, "at": at, "pid": 1, **facts})
        return self.notes[-1]

    def call(self, at, group="plain", member=0, since=None, ok=True):
        token = next(self._tokens)
        self.calls[group, member, int(at)] = (
            self.note("start", at, token=token, group=group, id=member, since=since),
            self.note("end", at + 0.2, token=token, ok=ok),
        )

    def move(self, member, turn, to):
        for note in self.calls["plain", member, turn]:
            note["at"] += to - turn

    def drop(self, turn):
        for note in self.calls["plain", 0, turn]:
            self.notes.remove(note)
        self.calls["plain", 0, turn + 15][0]["since"] = turn - 15

    def broken(self):
        history = History(sorted(self.notes, key=lambda note: note["at"]))
        return {number for number, check in CHECKS.items() if any(check(history))}


def catch_up_at_once(ledger):
    ledger.note("fault", 39, kind="outage", began=30.5, pids=[])
    for turn in range(31, 39):
        ledger.move(turn % 15, turn, to=39)


def overlap_an_asked_call(ledger):
    ledger.note("edit", 30, action="ask", group="plain", ids=[0], began=30)
    ledger.call(30.2, since=15)
    ledger.calls["plain", 0, 30][0]["since"] = 30


def call_a_parked_account(ledger):
    ledger.note("edit", 20, action="park", group="plain", ids=[0], began=20)


WRONGS = {
    "late": (1, lambda ledger: ledger.move(0, 30, to=34)),
    "lost": (2, lambda ledger: ledger.drop(30)),
    "repeated": (2, lambda ledger: ledger.call(31, since=30)),
    "job lost": (2, lambda ledger: ledger.note("planned", 1, id="report", due=5)),
    "stampede": (3, catch_up_at_once),
    "unflagged": (4, lambda ledger: ledger.final["errors"].pop()),
    "overlap": (5, overlap_an_asked_call),
    "unsafe since": (6, lambda ledger: ledger.calls["plain", 0, 45][0].update(since=30.2)),
    "old since": (6, lambda ledger: ledger.calls["plain", 0, 45][0].update(since=None)),
    "park ignored": (7, call_a_parked_account),
    "revived": (7, lambda ledger: ledger.final["members"]["plain"].append(99)),
    "stray key": (8, lambda ledger: ledger.final["keys"].update(stray=1)),
}


def test_a_sound_ledger_breaks_no_guarantee():
    assert Ledger().broken() == set()


@pytest.mark.parametrize(("guarantee", "spoil"), WRONGS.values(), ids=WRONGS)
def test_each_wrong_is_laid_to_its_guarantee(guarantee, spoil):
    spoil(ledger := Ledger())
    assert ledger.broken() == {guarantee}


@pytest.mark.parametrize(("killed_at", "broken"), [(31, set()), (33, {2})])
def test_a_death_excuses_repeating_only_its_last_two_seconds(killed_at, broken):
    ledger = Ledger()
    ledger.note("fault", killed_at, kind="kill child", began=killed_at, pids=[1])
    ledger.call(35, since=30)
    assert ledger.broken() == broken


def test_a_call_that_began_on_time_is_not_late_for_being_killed():
    ledger = Ledger()
    ledger.notes.remove(ledger.calls["plain", 0, 30][1])
    ledger.note("fault", 33, kind="kill child", began=33, pids=[1])
    ledger.call(36, since=15)
    assert 1 not in ledger.broken()


def test_a_call_does_not_live_on_in_a_later_process_with_the_same_id():
    ledger = Ledger()
    ledger.call(2, member=99)
    ledger.notes.pop()
    ledger.notes[-1]["pid"] = 7
    ledger.note("sent", 70, id=0, pid=7)
    assert History(ledger.notes).calls["plain", 99][0].end == 2


def test_missed_and_repeated_refreshes_are_counted():
    ledger = Ledger()
    ledger.drop(45)
    ledger.call(31, since=30)
    counts = side_by_side(History(ledger.notes))
    assert (counts["missed"], counts["repeated"]) == (1, 1)


@pytest.mark.parametrize("guarantee", CHECKS)
def test_each_sabotage_still_finds_its_text_in_the_scripts(guarantee):
    scripts = [each.read_text() for each in Path(acctsched.store.__file__).parent.rglob("*.lua")]
    assert all(any(old in script for script in scripts) for old in SABOTAGE[guarantee][1])
