"""The fault run's checker, on made-up ledgers that are each wrong in one way."""

import itertools
from pathlib import Path

import pytest

import acctsched
from chaos import plan
from chaos.judging.conditions import unmet
from chaos.judging.figures import side_by_side
from chaos.judging.guarantees import CHECKS
from chaos.judging.history import History
from chaos.sabotage import SABOTAGE

OVER = 80
# Accounts of the fleet "plans".
UPGRADED, ADAPTIVE = 1, 3
STAGING_ACCOUNT = 10_020
LONE_TENANT = 2


class Ledger:
    """Sound until it is changed. Account 0 of "plain" is called at 15, 30, 45, 60 and 75."""

    def __init__(self):
        self.notes, self.calls, self._tokens = [], {}, itertools.count()
        members = {"plain": range(15), "changing": range(60), "broken": [], "stuck": []}
        for group, member in plan.BROKEN:
            members[group].append(member)
        for group, ids in members.items():
            self.add(group, list(ids))
        self.add("plain", [STAGING_ACCOUNT], owner=plan.STAGING, environment=plan.STAGING)
        self.add_accounts_with_schedules()
        self.add_tenants()
        self.add_locks()
        self.final = self.note(
            "final",
            OVER,
            members={group: list(ids) for group, ids in members.items()}
            | {"plans": [UPGRADED, ADAPTIVE], "tenants": [LONE_TENANT, *plan.CROWD]},
            schedules=[[UPGRADED, "Every 5s"], [ADAPTIVE, "Every 9s"]],
            errors=[[*subject, reason] for subject, reason in plan.BROKEN.items()],
            job_errors={"failing": "ValueError: no disk"},
            next_due={},
            keys={"acctsched:{s}:meta": 4},
            settings=["beat_schedule"],
        )
        self.status = self.note_status(plan.MAIN, accounts=15, jobs=1)
        self.staging_status = self.note_status(plan.STAGING, accounts=1, jobs=0)
        self.note("planned", 1, id="mail", due=5)
        self.call(5.1, "once", "mail")
        self.claim = self.note("claim", 5.2, group="once", id="mail", claimed=True)
        self.health = {
            during: self.note("health", 70, during=during, code=code, state=state, problems=[])
            for during, code, state in [("outage", 1, "unhealthy"), ("calm", 0, "healthy")]
        }
        for label, (kind, each) in enumerate(plan.OWN_TASKS.items()):
            self.note("sent", 50, id=label, kind=kind)
            self.call(50, "guest", label, kind=kind, pid=2, seconds=min(each.seconds, 1))
        self.calls["guest", 3, 50][1].update(ok=False, error="SoftTimeLimitExceeded")
        self.batched = self.note("start", 1, token="b", group="once", id="burst", in_batch=True)
        self.note("end", 1.1, token="b", ok=True)
        self.collected = self.note("collected", OVER, reports={"Sentry": 9, "OpenTelemetry": 9})
        self.hear(1, 1.3, "account_failing", ("broken", plan.RAISES))
        self.note("seed", 0)
        self.note("over", OVER)

    def note(self, event, at, **facts):
        self.notes.append({"event": event, "at": at, "pid": 1, **facts})
        return self.notes[-1]

    def hear(self, number, at, kind, subject):
        facts = {"kind": kind, "happened": at, "group": subject[0], "id": subject[1]}
        return self.note("heard", at + 1, event_id=f"{at * 1000:013.0f}-{number:010d}", **facts)

    def note_status(self, owner, accounts, jobs):
        counts = {"accounts": {"plain": accounts}, "jobs": jobs, "job_owners": [owner] * jobs}
        return self.note("status", OVER, owner=owner, workers=[f"{owner}@1"], **counts)

    def add(self, group, ids, **facts):
        self.note("edit", 0.5, action="add", group=group, ids=ids, began=0.4, **facts)
        for member in ids:
            ok = (group, member) not in plan.BROKEN
            for turn in range(member % 15 or 15, OVER, 15):
                since = turn - 15 if turn > 15 and ok else None
                self.call(turn + 0.1, group, member, since, ok, **facts)

    def add_accounts_with_schedules(self):
        """One goes from 20 s to 15 s to 5 s. The other has 9 s, but asks for two of its turns."""
        self.edit_plan("add", UPGRADED, 0.5, schedule="slow")
        self.edit_plan("reschedule", UPGRADED, 23, schedule=None, by="sync")
        self.upgrade = self.edit_plan("reschedule", UPGRADED, 53, schedule="fast", by="reschedule")
        self.edit_plan("add", ADAPTIVE, 0.5, schedule="medium")
        turns = {UPGRADED: [1, 21, 31, 46, 56, 61, 66, 71, 76], ADAPTIVE: [3, 12, 32, 37, 39]}
        turns[ADAPTIVE] += range(48, OVER, 9)
        for member, steps in turns.items():
            for since, turn in itertools.pairwise([None, *steps]):
                self.call(turn + 0.1, "plans", member, since, next_in={12: 19, 32: 4}.get(turn))

    def add_tenants(self):
        """The crowd is served in a ring, two a second. Another account has a key of its own."""
        self.add("tenants", [LONE_TENANT])
        self.note("edit", 0.5, action="add", group="tenants", ids=list(plan.CROWD), began=0.4)
        self.lone_requests = [self.request(at + 0.2, LONE_TENANT) for at in range(2, OVER, 15)]
        ring = zip(range(2, 2 * OVER), itertools.cycle(plan.CROWD))
        self.crowd_requests = [self.request(half / 2, member) for half, member in ring]
        self.call(1, "tenants", plan.CROWD[-1], ok=False)
        self.put_off = self.notes[-1]
        self.put_off["error"] = "RetryAfter"

    def request(self, at, member, cost=2, **facts):
        tenant = plan.tenant_of(member)
        return self.note("request", at, id=member, tenant=tenant, cost=cost, **facts)

    def add_locks(self):
        """A handler waits for a task that holds lock 0 from 20 to 24."""
        self.call(20, "lock", 0, seconds=4, holder="task", asked=20, pid=4)
        self.call(24.1, "lock", 0, holder="handler", asked=23.5)
        for key in range(plan.LOCKS):
            self.call(65, "lock", key, holder="handler", asked=65)

    def edit_plan(self, action, member, at, **facts):
        facts |= {"group": "plans", "ids": [member], "began": at - 0.1}
        return self.note("edit", at, action=action, **facts)

    def plan_call_after(self, member, at):
        steps = [key[2] for key in self.calls if key[:2] == ("plans", member) and key[2] > at]
        return self.calls["plans", member, min(steps)][0]

    def skip_plan_call(self, member, turn):
        self.plan_call_after(member, turn)["since"] = self.calls["plans", member, turn][0]["since"]
        self.erase(("plans", member, turn))

    def call(self, at, group="plain", member=0, since=None, ok=True, seconds=0.2, **facts):
        token = next(self._tokens)
        self.calls[group, member, int(at)] = (
            self.note("start", at, token=token, group=group, id=member, since=since, **facts),
            self.note("end", at + seconds, token=token, ok=ok, pid=facts.get("pid", 1)),
        )

    def never_end(self, call, pid, until, exited=True):
        start, end = self.calls[call]
        start["pid"] = pid
        self.notes.remove(end)
        self.note(
            "last seen", until + 0.1, process=pid, first_seen=0, alive_at=until, exited=exited
        )

    def move(self, member, turn, to, group="plain"):
        for note in self.calls[group, member, turn]:
            note["at"] += to - turn

    def drop(self, turn):
        self.erase(("plain", 0, turn))
        self.calls["plain", 0, turn + 15][0]["since"] = turn - 15

    def erase(self, call):
        for note in self.calls[call]:
            self.notes.remove(note)

    def history(self):
        return History(sorted(self.notes, key=lambda note: note["at"]))

    def broken(self):
        history = self.history()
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
    ledger.hear(2, 20, "account_parked", ("plain", 0))


def kill_a_call_at_the_hard_limit(ledger):
    ledger.never_end(("plain", 5, 50), pid=2, until=51)
    ledger.call(54, member=5, since=35)


def flag_a_sound_account(ledger):
    ledger.note("flagged", 55, group="plain", id=5, error="Its process died.", failed_at=54)


def call_again_while_a_thread_hangs(ledger):
    ledger.never_end(("stuck", plan.NEVER_RETURNS, 28), pid=3, until=44)


def call_on_a_plan(member, at, since):
    def spoil(ledger):
        ledger.plan_call_after(member, at)["since"] = at
        ledger.call(at, "plans", member, since)

    return spoil


def ignore_next_in(ledger):
    for turn in (32, 37):
        ledger.skip_plan_call(ADAPTIVE, turn)
    for turn in (21, 30):
        ledger.call(turn + 0.1, "plans", ADAPTIVE, since=turn - 9)
    ledger.calls["plans", ADAPTIVE, 39][0]["since"] = 30


def lose_a_turn_that_was_due_at_a_change(ledger):
    """Its next call is then the cron's, at 63."""
    ledger.edit_plan("reschedule", ADAPTIVE, 48.5, schedule="cron")
    ledger.final["schedules"][1][1] = plan.SCHEDULES["cron"].in_words
    for turn in (48, 57, 66, 75):
        ledger.erase(("plans", ADAPTIVE, turn))
    ledger.call(63.1, "plans", ADAPTIVE, since=39)


def overlap_across_a_change(ledger):
    ledger.calls["plans", UPGRADED, 46][1]["at"] = 56.2
    ledger.calls["plans", UPGRADED, 56][0]["since"] = 46


def rerun_late_after_a_change(ledger):
    ledger.never_end(("plans", UPGRADED, 21), pid=5, until=21.2)
    ledger.note("fault", 21.2, kind="kill child", began=21.2, pids=[5])
    ledger.calls["plans", UPGRADED, 31][0]["since"] = 1


def give_since(member, turn, since):
    return lambda ledger: ledger.calls["plans", member, turn][0].update(since=since)


def run_in_the_other_environment(call, environment):
    return lambda ledger: ledger.calls[call][0].update(environment=environment)


def pass_over_an_account(ledger):
    for note in ledger.crowd_requests:
        if note["id"] == plan.CROWD[0]:
            note["id"] = plan.CROWD[1]


def leave_the_crowded_key_idle(ledger):
    for note in ledger.crowd_requests:
        if 62 < note["at"] < 70:
            ledger.notes.remove(note)


def hold_a_lock_twice(ledger):
    ledger.call(23.5, "lock", 0, holder="task", asked=23.5, pid=5)


WRONGS = {
    "starved": (12, pass_over_an_account),
    "waitlist stuck": (12, leave_the_crowded_key_idle),
    "held up by the crowd": (12, lambda ledger: ledger.notes.remove(ledger.lone_requests[2])),
    "over a rate": ("windows", lambda ledger: ledger.request(33.1, LONE_TENANT, cost=9)),
    "over a cap": ("windows", lambda ledger: ledger.crowd_requests[50].update(cost=5)),
    "lock held twice": ("locks", hold_a_lock_twice),
    "lock never given back": ("locks", lambda ledger: ledger.erase(("lock", 1, 65))),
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
    "late on a new schedule": (1, lambda ledger: ledger.move(UPGRADED, 56, 59, "plans")),
    "late for next_in": (
        1,
        lambda ledger: ledger.calls["plans", ADAPTIVE, 12][0].update(next_in=16),
    ),
    "lost on a new schedule": (2, lambda ledger: ledger.skip_plan_call(UPGRADED, 31)),
    "next_in lost": (
        2,
        lambda ledger: [ledger.skip_plan_call(ADAPTIVE, at) for at in (32, 37, 39)],
    ),
    "due turn lost in a change": (2, lose_a_turn_that_was_due_at_a_change),
    "called on the old schedule": (2, call_on_a_plan(UPGRADED, 41.1, since=31)),
    "called in place of next_in": (2, ignore_next_in),
    "overlap across a change": (5, overlap_across_a_change),
    "late rerun after a change": (5, rerun_late_after_a_change),
    "since of the new slot": (6, give_since(UPGRADED, 56, 51)),
    "since lost in a change": (6, give_since(UPGRADED, 56, None)),
    "old since after next_in": (6, give_since(ADAPTIVE, 37, 12)),
    "change undone": (7, lambda ledger: ledger.final.update(schedules=[[UPGRADED, "Every 15s"]])),
    "stray key": (8, lambda ledger: ledger.final["keys"].update(stray=1)),
    "stray key of staging": (8, lambda ledger: ledger.final["keys"].update({"staging:x": 1})),
    "killed by a hard limit": (4, kill_a_call_at_the_hard_limit),
    "blamed for a hard limit": (4, flag_a_sound_account),
    "overlap with a hung thread": (5, call_again_while_a_thread_hangs),
    "hung thread not tried again": (2, lambda ledger: ledger.erase(("stuck", 13, 28))),
    "own task lost": (8, lambda ledger: ledger.erase(("guest", 0, 50))),
    "own task repeated": (8, lambda ledger: ledger.call(52, "guest", 0)),
    "unclaimed": (9, lambda ledger: ledger.claim.update(claimed=False)),
    "claims never seen": (9, lambda ledger: ledger.notes.remove(ledger.claim)),
    "call in staging": (10, run_in_the_other_environment(("plain", 0, 30), plan.STAGING)),
    "run in staging": (10, run_in_the_other_environment(("once", "mail", 5), plan.STAGING)),
    "call in main": (10, run_in_the_other_environment(("plain", STAGING_ACCOUNT, 30), plan.MAIN)),
    "staging's turn lost": (10, lambda ledger: ledger.erase(("plain", STAGING_ACCOUNT, 30))),
    "staging's job lost": (
        10,
        lambda ledger: ledger.note("planned", 1, id="report", due=5, owner=plan.STAGING),
    ),
    "foreign account": (10, lambda ledger: ledger.status["accounts"].update(plain=16)),
    "foreign job listed": (10, lambda ledger: ledger.status["job_owners"].append(plan.STAGING)),
    "foreign job counted": (10, lambda ledger: ledger.staging_status.update(jobs=1)),
    "foreign worker": (10, lambda ledger: ledger.staging_status["workers"].append("main@1")),
    "outage unnoticed": (11, lambda ledger: ledger.health["outage"].update(code=0)),
    "health crashed": (11, lambda ledger: ledger.health["outage"].update(state=None)),
    "false alarm": (11, lambda ledger: ledger.health["calm"].update(code=1, state="unhealthy")),
    "health never asked": (11, lambda ledger: ledger.notes.remove(ledger.health["calm"])),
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


@pytest.mark.parametrize(
    ("kind", "broken"),
    [("cut off worker", set()), ("freeze broker", {2, 5}), ("cut off broker", {2, 5})],
)
def test_a_fault_of_the_broker_alone_excuses_no_overlap_or_repeat(kind, broken):
    ledger = Ledger()
    ledger.calls["plain", 0, 30][1]["at"] = 35
    ledger.note("fault", 35, kind=kind, began=30.2, pids=None)
    ledger.call(34, since=30)
    assert ledger.broken() == broken


@pytest.mark.parametrize(("exited", "broken"), [(True, set()), (False, {2, 5})])
def test_a_hung_thread_serves_its_turn_only_if_its_process_exits(exited, broken):
    ledger = Ledger()
    ledger.never_end(("stuck", plan.NEVER_RETURNS, 28), 3, 32 if exited else OVER, exited)
    assert ledger.broken() == broken


@pytest.mark.parametrize("spoil", [kill_a_call_at_the_hard_limit, flag_a_sound_account])
def test_a_hard_limit_is_not_blamed_for_what_a_fault_did(spoil):
    spoil(ledger := Ledger())
    ledger.note("fault", 51, kind="kill child", began=51, pids=[2])
    assert ledger.broken() == set()


@pytest.mark.parametrize(("kind", "broken"), [("own death", {8}), ("kill worker", set())])
def test_a_handler_that_kills_its_process_excuses_no_lost_task(kind, broken):
    ledger = Ledger()
    ledger.erase(("guest", 0, 50))
    ledger.note("fault", 50, kind=kind, began=50, pids=[9])
    assert ledger.broken() == broken


@pytest.mark.parametrize(
    ("kind", "began", "broken"),
    [("freeze worker", 2, set()), ("freeze worker", 4, {9}), ("freeze broker", 2, {9})],
)
def test_a_claim_may_end_only_with_its_lease(kind, began, broken):
    ledger = Ledger()
    ledger.claim["claimed"] = False
    ledger.note("fault", 5.1, kind=kind, began=began, pids=[1])
    assert ledger.broken() == broken


@pytest.mark.parametrize(
    ("kind", "began", "ended", "pid", "broken"),
    [
        ("freeze worker", 20.1, 24, 4, set()),
        ("cut off worker", 20.1, 24, 4, set()),
        ("cut off worker", 22, 26, 4, {"locks"}),
        ("cut off worker", 20.1, 24, 9, {"locks"}),
        ("drop connections", 20.1, 20.2, 4, {"locks"}),
        ("freeze broker", 20.1, 24, 4, {"locks"}),
    ],
)
def test_only_a_holder_cut_off_past_its_lease_may_lose_its_lock(kind, began, ended, pid, broken):
    hold_a_lock_twice(ledger := Ledger())
    ledger.note("fault", ended, kind=kind, began=began, pids=[pid])
    assert ledger.broken() == broken


@pytest.mark.parametrize(("thawed", "broken"), [(33.1, set()), (32.9, {"windows"})])
def test_a_freeze_excuses_only_a_request_that_it_held_back(thawed, broken):
    ledger = Ledger()
    ledger.request(33.1, LONE_TENANT, cost=9, pid=6)
    ledger.note("fault", thawed, kind="freeze worker", began=29, pids=[6])
    assert ledger.broken() == broken


@pytest.mark.parametrize(("error", "broken"), [("StoreUnavailable", set()), ("RetryAfter", {12})])
def test_only_a_failure_may_send_an_account_to_the_back_of_the_waitlist(error, broken):
    ledger = Ledger()
    for note in ledger.crowd_requests[1:]:
        if note["id"] == plan.CROWD[0]:
            ledger.notes.remove(note)
    ledger.call(30, "tenants", plan.CROWD[0], ok=False)
    ledger.notes[-1]["error"] = error
    assert ledger.broken() == broken


def test_an_outage_of_the_main_environment_excuses_nothing_in_the_second():
    ledger = Ledger()
    ledger.erase(("plain", STAGING_ACCOUNT, 30))
    ledger.note("fault", 44, kind="outage", began=31, pids=[])
    assert 10 in ledger.broken()


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda ledger: ledger.collected["reports"].update(Sentry=0), "Sentry received nothing"),
        (lambda ledger: ledger.erase(("guest", 1, 50)), "'slow' never ran"),
        (lambda ledger: ledger.calls["guest", 3, 50][1].pop("error"), "soft time limit"),
        (lambda ledger: ledger.calls["guest", 4, 50][1].update(at=50.1), "hard time limit"),
        (lambda ledger: ledger.batched.pop("in_batch"), "in a batch"),
        (lambda ledger: ledger.upgrade.update(ids=[]), "no schedule was changed by reschedule"),
        (lambda ledger: [note.pop("next_in", None) for note in ledger.notes], "next_in"),
        (lambda ledger: ledger.put_off.pop("error"), "waitlist"),
        (lambda ledger: ledger.calls["lock", 0, 24][0].update(asked=24.1), "one lock at once"),
        (lambda ledger: ledger.calls["lock", 0, 20][0].update(at=23), "longer than the lease"),
    ],
)
def test_a_run_must_meet_its_conditions(spoil, complaint):
    ledger = Ledger()
    assert list(unmet(ledger.history())) == []
    spoil(ledger)
    [line] = unmet(ledger.history())
    assert complaint in line


@pytest.mark.parametrize(
    ("checkpointed", "since", "is_sound"),
    [(True, 45, False), (True, 30, True), (True, 14, False), (False, 45, True), (False, 30, False)],
)
def test_a_refresh_dates_from_the_failed_call_whose_checkpoint_it_went_on_from(
    checkpointed, since, is_sound
):
    ledger = Ledger()
    ledger.move(0, 30, to=32)
    ledger.move(0, 45, to=47)
    start, end = ledger.calls["plain", 0, 30]
    end["ok"] = False
    if checkpointed:
        ledger.note("checkpoint", 32.2, token=start["token"])
    ledger.calls["plain", 0, 45][0]["since"] = 15
    ledger.calls["plain", 0, 60][0]["since"] = since
    assert (6 not in ledger.broken()) == is_sound


@pytest.mark.parametrize(("error", "is_sound"), [("RetryAfter", True), ("ValueError", False)])
def test_a_refresh_may_date_from_a_call_that_was_put_off(error, is_sound):
    ledger = Ledger()
    ledger.move(LONE_TENANT, 47, to=49, group="tenants")
    ledger.calls["tenants", LONE_TENANT, 32][1].update(ok=False, error=error)
    ledger.calls["tenants", LONE_TENANT, 47][0]["since"] = 17
    ledger.calls["tenants", LONE_TENANT, 62][0]["since"] = 32
    assert (6 not in ledger.broken()) == is_sound


@pytest.mark.parametrize(
    ("heard", "is_sound"),
    [
        ([(2, 15.4, "account_failing"), (3, 30.4, "account_recovered")], True),
        ([(2, 15.4, "account_failing")], False),
        ([(2, 30.4, "account_recovered")], False),
        ([(3, 15.4, "account_failing"), (4, 30.4, "account_recovered")], False),
        (
            [
                (2, 15.4, "account_failing"),
                (3, 16, "account_failing"),
                (4, 30.4, "account_recovered"),
            ],
            False,
        ),
    ],
)
def test_a_run_of_failures_must_be_heard_of_once_at_each_end(heard, is_sound):
    ledger = Ledger()
    ledger.calls["plain", 0, 30][0]["failures"] = 1
    for number, at, kind in heard:
        ledger.hear(number, at, kind, ("plain", 0))
    assert (13 not in ledger.broken()) == is_sound


def test_a_change_of_schedule_cancels_next_in():
    ledger = Ledger()
    ledger.edit_plan("reschedule", ADAPTIVE, 15, schedule="slow")
    ledger.edit_plan("reschedule", ADAPTIVE, 38, schedule="medium")
    call_on_a_plan(ADAPTIVE, 23.1, since=12)(ledger)
    assert ledger.broken() == {2}
    ledger.skip_plan_call(ADAPTIVE, 32)
    ledger.skip_plan_call(ADAPTIVE, 37)
    assert ledger.broken() == set()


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
    ledger.note("queue", 70, refreshes=0, pid=7)
    ledger.note("last seen", 71, process=7, first_seen=69, alive_at=71, exited=True)
    assert History(ledger.notes).calls["plain", 99][0].end == 2


def test_missed_and_repeated_refreshes_are_counted():
    ledger = Ledger()
    ledger.drop(45)
    ledger.call(31, since=30)
    counts = side_by_side(History(ledger.notes))
    assert (counts["missed"], counts["repeated"]) == (1, 1)


@pytest.mark.parametrize("guarantee", CHECKS)
def test_each_sabotage_still_finds_its_text_in_the_scripts(guarantee):
    scripts = [each.read_text() for each in Path(acctsched.__file__).parent.rglob("*.lua")]
    assert all(any(old in script for script in scripts) for old in SABOTAGE[guarantee][1])
