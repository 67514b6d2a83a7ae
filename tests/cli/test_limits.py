"""Caps, keys and waitlists, as an operator sees and changes them."""

import contextlib
from dataclasses import replace
from datetime import datetime, timedelta

import pytest

from acctsched import Quota, RetryAfter
from acctsched.control.workers import WorkerStatus
from acctsched.diagnosis.health import judge_health
from acctsched.diagnosis.plan import plan_supposing, verdict_on
from tests.support.crowds import AWKWARD_KEY, HOST, SECRET, crowd
from tests.support.fleets import EPOCH

WORKER = WorkerStatus("w1", EPOCH, 50, "prefork", ["q"], ["shop"], timedelta(), timedelta())
DAY = Quota("day", cap="100/d")


@pytest.fixture
def store_url(shared_redis):
    return shared_redis.url


def words(cli, command):
    return " ".join(cli.output(command).split())


def problems(scheduler, workers=(WORKER,)):
    """Judge as if ticks went on."""
    report = scheduler.status()
    return judge_health(replace(report, last_beat=report.now), workers, "q", {}).problems


def hold(scheduler, scope):
    with contextlib.suppress(RetryAfter), scheduler.take(scope):
        raise RetryAfter("1h", scope=scope)


def plan_for(scheduler, accounts):
    report = scheduler.status()
    [shop] = (each for each in report.fleets if each.name == "shop")
    shop = replace(shop, call_time=timedelta(milliseconds=1), queue="q")
    return plan_supposing(report, [WORKER], shop, 0, accounts)


@pytest.mark.parametrize("command", ["limit", "limit host", "status", "status shop", "plan shop"])
def test_a_crowded_key_is_listed_with_its_use_its_limit_and_who_waits(cli, scheduler, sim, command):
    crowd(scheduler, sim)
    sim.advance("10m")

    shown = words(cli, command)

    assert "host - 0 of 2/h - - 10 for keys code" in shown
    assert "key 'acme' - 2 of 2/h - cap, next in 50m 1s 10 code" in shown


def test_a_key_is_overridden_listed_and_reset(cli, scheduler, sim):
    crowd(scheduler, sim)

    assert cli.json("limit host --key big --cap 9/h")["cap"] == "9/h"
    assert "key 'big' - 0 of 9/h - - - operator" in words(cli, "limit host")
    assert "code; 1 key by operator" in words(cli, "limit")
    host = cli.json("limit host")
    assert (host["cap"], [each["key"] for each in host["overridden_keys"]]) == ("2/h", ["big"])
    assert cli.json("limit host --key big --reset")["cap"] == "2/h"
    assert cli.json("limit host")["overridden_keys"] == []


def test_many_overridden_keys_are_cut_short_but_not_in_json(cli, scheduler):
    for key in range(120):
        scheduler.set_limit("day", key=key, in_flight=1)

    assert cli.output("limit day").count("key '") == 50
    assert "70 more keys" in cli.output("limit day")
    assert len(cli.json("limit day")["overridden_keys"]) == 120


def test_a_quota_in_the_code_can_be_overridden_before_its_first_use(cli):
    unused = Quota("unused", rate="1/s", in_flight=3)

    changed = cli.json("limit unused --rate 5/s")

    assert (changed["rate"], changed["in_flight"]) == ("5/s", unused.in_flight)


def test_holds_on_a_key_and_on_its_quota_are_ended_separately(cli, scheduler):
    hold(scheduler, HOST.per("a"))
    assert "There was no hold on quota host. A key's" in cli.output("limit host --end-hold")
    assert "hold, ends in 1h" in cli.output("limit")
    hold(scheduler, HOST)
    assert "All of quota host is held" in cli.output("limit host --key b --end-hold")
    assert "Ended the hold on quota host." in cli.output("limit host --end-hold")
    assert "Ended the hold on quota host, key 'a'" in cli.output("limit host --key a --end-hold")
    assert scheduler.quota("host", key="a").held_until is None


def test_a_fleet_is_not_stalled_just_after_its_hold_is_ended(scheduler, sim, recorded):
    recorded([1], every="1m", quota=DAY, queue="q")
    hold(scheduler, DAY)
    sim.advance("10m20s")

    scheduler.end_hold("day")

    assert problems(scheduler) == []


def test_notes_name_the_quota_that_is_short_or_held_among_several(cli, scheduler, sim, recorded):
    recorded(range(10), every="1m", quota=[DAY, HOST.per("eu")])
    sim.advance("4m")

    assert "waits for quota host, key 'eu' (cap 2/h)." in cli.output("status")
    assert "Quotas day (cap 100/d); host, key 'eu' (cap 2/h)" in words(cli, "why shop 9")
    assert [each["cap_used"] for each in cli.json("status shop")["fixed_keys"]] == [2]
    scheduler.set_limit("host", key="eu", cap="1000/h")
    sim.advance("90s")
    hold(scheduler, HOST.per("eu"))
    assert "RetryAfter for quota host, key 'eu'." in cli.output("status")


def test_why_foretells_the_turn_of_an_account_on_a_waitlist(cli, scheduler, sim):
    shop = crowd(scheduler, sim)
    sim.advance("10m")

    shown, facts = words(cli, "why shop 5"), cli.json("why shop 5")
    sim.advance("2h")

    assert "Next try in its turn on the waitlist, in about 1h 50m" in shown
    assert "for the cap of quota host, key 'acme', with 3 accounts ahead of it" in shown
    assert (facts["waits_for"], facts["forecast"]["limit"]) == ("waitlist", "cap")
    error = datetime.fromisoformat(facts["next_due"]) - dict(shop.served)[5]
    assert abs(error) < timedelta(seconds=5)


def test_why_shows_no_past_turn_for_a_waitlist_that_is_left_alone(cli, scheduler, sim):
    crowd(scheduler, sim)
    sim.skip("3h")

    assert "Next try when ticks run again" in words(cli, "why shop 2")
    assert datetime.fromisoformat(cli.json("why shop 2")["next_due"]) >= sim.now
    assert "key 'acme' - 0 of 2/h" in words(cli, "limit")


def test_accounts_that_wait_for_a_key_are_not_blamed_on_workers(cli, scheduler, sim):
    crowd(scheduler, sim, ids=[0, 1])
    sim.advance("10m")

    shown = words(cli, "stale")

    assert (
        "in its turn on the waitlist Every 1m Waits for quota host, key 'acme', with none ahead"
        in shown
    )
    assert "shop has 2 accounts on the waitlist for quota host" in shown
    assert "worker" not in shown


def test_a_waitlist_that_is_served_in_turn_is_healthy_all_along(scheduler, sim):
    crowd(scheduler, sim, limit=Quota("slow", cap="1/10m"), queue="q")
    for _ in range(25):
        sim.tick()
        assert problems(scheduler) == []


def test_a_waitlist_that_nobody_attends_fails_health(scheduler, sim):
    shop = crowd(scheduler, sim, ids=range(1, 14400, 1440), every="1d", queue="q")
    sim.skip("30m")
    assert problems(scheduler) == []
    [problem] = problems(scheduler, [replace(WORKER, fleets=[])])
    assert "8 accounts on a waitlist that no worker attends. Start a worker" in problem

    sim.skip("35m")

    [problem] = problems(scheduler)
    assert "no worker attends. Queue q is not moving" in problem
    shop.fleet.pause()
    assert problems(scheduler, []) == []


def test_a_waitlist_that_the_fleets_own_quota_holds_up_is_healthy(scheduler, sim):
    ids, api = range(1, 14400, 1440), Quota("api", cap="100/d")
    shop = crowd(scheduler, sim, ids=ids, every="1d", queue="q", quota=api)
    scheduler.set_limit("api", cap="2/d")
    sim.advance("70m")

    assert (shop.fleet.status().waits_for, problems(scheduler)) == ("quota", [])


@pytest.mark.parametrize("form", ["", " --json"])
def test_a_key_is_masked_text_in_every_command(cli, scheduler, sim, recorded, form):
    crowd(scheduler, sim, AWKWARD_KEY)
    recorded([1], name="fixed", every="1m", quota=DAY.per(AWKWARD_KEY))
    scheduler.set_limit("host", key=AWKWARD_KEY, in_flight=5)
    sim.advance("5m")

    for command in ("limit", "limit host", "limit day", "status", "why shop 5", "stale", "plan"):
        shown = cli.output(command + form)
        assert "shop:***@acme.example" in shown, command
        assert SECRET not in shown, command
        assert shown.replace("\n", "").isprintable(), command
    assert SECRET not in repr([scheduler.status(), scheduler.get_fleet("shop").describe(5)])


def test_plan_names_the_tightest_of_several_quotas(cli, scheduler, recorded):
    recorded([1], every="1h", quota=[Quota("api", rate="1/m"), DAY])

    plan = plan_for(scheduler, 100)

    assert (plan.bottleneck.quota, plan.limited_by) == ("day", "cap")
    assert plan.achievable / timedelta(days=1) == pytest.approx(1, rel=0.001)
    assert "most short of cap of quota day, and also of rate of quota api." in verdict_on(plan)
    assert "Cap of quota day needs 24 calls in 1d, has 100 (24% load)" in words(cli, "plan")


def test_only_fleets_on_the_same_key_share_its_limits_in_a_plan(scheduler, recorded):
    for name, key in {"shop": "eu", "tier": "eu", "other": "us"}.items():
        recorded([1], name=name, every="1h", quota=DAY.per(key))
    scheduler.set_limit("day", key="eu", cap="96/d")

    assert plan_for(scheduler, 1).bottleneck.load == pytest.approx(0.5, rel=0.001)


def test_a_crons_quiet_hours_count_towards_a_daily_cap(scheduler, recorded):
    recorded([1], every=None, cron="0 9-12 * * *", quota=DAY)

    plan = plan_for(scheduler, 20)

    assert plan.bottleneck.load == pytest.approx(0.8, rel=0.001)
    assert plan.burst.takes == timedelta(minutes=1)


def test_plan_says_that_it_leaves_out_take(cli, scheduler, sim):
    crowd(scheduler, sim)

    assert "That leaves out `take`, which has 8 accounts waiting" in cli.output("plan")


def test_stale_lists_the_waiting_accounts_that_status_counts(cli, scheduler, sim):
    shop = crowd(scheduler, sim, every="1h", ids=range(1, 600, 60))

    assert len(cli.json("stale")) == shop.fleet.freshness().stale == 8
    assert all(each["stale"] for each in cli.json("stale"))
