"""What `scheduler.quota` and `scheduler.status` read of quotas."""

from unittest import mock

from acctsched import Quota
from tests.support.crowds import HOST, crowd
from tests.support.fleets import new_scheduler


def test_reading_one_quota_runs_one_script_however_many_fleets_there_are(
    scheduler, recorded, store
):
    for name in "abc":
        recorded([1], name=name, quota=HOST)

    with (
        mock.patch.object(store, "run", wraps=store.run) as run,
        mock.patch.object(store, "run_each", wraps=store.run_each) as run_each,
    ):
        assert scheduler.quota("host").cap == "2/h"

    assert run.call_count + run_each.call_count == 1


def test_a_fleets_limits_are_shown_only_while_a_fleet_names_the_quota(recorded, sim):
    recorded([1], quota=Quota("api", rate="1/s").per("eu"))
    sim.deploy(later := new_scheduler())
    with later.take(Quota("api", rate="9/s")):
        assert later.quota("api").rate == later.quotas()[0].rate == "1/s"

    later.get_fleet("shop").delete()

    assert later.quota("api").rate == later.quotas()[0].rate == "9/s"


def test_keys_are_ranked_and_counted_across_fleets(scheduler, sim):
    for number, key in enumerate("aabaab"):
        crowd(scheduler, sim, key, name=f"shop{number}", ids=range(10 + number))

    host = scheduler.quota("host")

    waiting = {key: scheduler.quota("host", key=key).waiting for key in "ab"}
    assert [(each.key, each.waiting) for each in host.crowded] == list(waiting.items())
    assert host.waiting_for_keys == sum(waiting.values()) > 70


def test_a_fleet_names_every_quota_that_it_waits_for_however_many_keys_there_are(
    scheduler, recorded, sim
):
    first, second = Quota("a", cap="1/h"), Quota("a b", cap="1/d")

    def act(account):
        with scheduler.take(first.per(account.id % 30) if account.id < 60 else second):
            pass

    shop = recorded(range(62), every="1m", act=act)
    sim.tick()

    assert shop.fleet.status().waitlist_quotas == ["a", "a b"]


def test_a_quota_of_take_is_listed_for_a_week_or_while_it_is_overridden(scheduler, sim):
    for name in ("idle", "overridden"):
        with scheduler.take(Quota(name, rate="1/s")):
            pass
    scheduler.set_limit("overridden", key="a", rate="2/s")
    assert len(scheduler.quotas()) == 2

    sim.skip("8d")

    assert [each.name for each in scheduler.quotas()] == ["overridden"]
