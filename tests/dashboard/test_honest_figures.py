"""States in which a page once looked better, or promised more, than was true."""

import pytest

from acctsched import Quota
from acctsched.dashboard import create_app
from acctsched.diagnosis.overview import Diagnosis
from acctsched.storage import walks
from tests.dashboard.reading import form_of, text_of
from tests.support.fleets import failing, minute_of


def test_resetting_a_key_twice_leaves_its_quotas_own_override(scheduler, sim, recorded):
    recorded([1], quota=Quota("api", rate="1000/m"))
    scheduler.set_limit("api", rate="5/m")
    scheduler.set_limit("api", key="acme", rate="1/m")
    client, path = create_app(scheduler, allow_actions=True).test_client(), "/actions/reset-limit"
    form = form_of(client.get(path, query_string={"quota": "api"})) | {"key": "acme"}
    for _ in range(2):
        asked = client.post(path, query_string={"quota": "api"}, data=form)
        confirmed = form | form_of(asked)
        assert client.post(path, query_string={"quota": "api"}, data=confirmed).status_code == 303
    assert scheduler.quota("api").rate == "5/m"


def test_a_job_that_a_limit_keeps_from_its_turns_is_not_well(client, scheduler, sim):
    quota = Quota("api", cap="1/3h")

    @scheduler.job("report", every="1m")
    def report():
        with scheduler.take(quota):
            pass

    sim.advance("30m")
    assert minute_of(scheduler.describe("report").next_due) > 180
    assert Diagnosis(scheduler).tone == "warn"
    assert "Job report is skipping its turns" in text_of(client.get("/job?job=report"))
    scheduler.cancel("report")
    assert Diagnosis(scheduler).tone == "good"


def test_a_small_fleet_that_is_mostly_parked_is_not_green(scheduler, sim, recorded):
    shop = recorded(range(10), every="1m")
    sim.advance("2m")
    for each in range(9):
        shop.fleet.park(each)
    verdict = Diagnosis(scheduler).verdict_on("shop")
    assert (verdict.tone, verdict.headline) == ("bad", "9 of 10 parked")


def test_a_failing_account_that_is_parked_counts_only_as_parked(scheduler, sim, recorded):
    shop, other = recorded(range(100), every="1m", act=failing(*range(8))), recorded(name="other")
    sim.advance("2m")
    for each in range(7):
        shop.fleet.park(each)
    shop.fleet.move([6], to=other.fleet)
    assert [fleet.status().failing for fleet in (shop.fleet, other.fleet)] == [1, 0]
    counts = [(each.parked, each.accounts, each.ids[0]) for each in shop.fleet.causes()]
    assert counts == [(True, 6, 0), (False, 1, 7)]
    listing = shop.fleet.list_accounts("failing", limit=1)
    assert ([each.id for each in listing.items], listing.total) == ([7], 1)
    shop.fleet.park(7)
    assert Diagnosis(scheduler).verdict_on("shop").tone == "good"
    shop.fleet.unpark_all()
    assert shop.fleet.status().failing == 7


def test_errors_that_are_wrapped_alike_keep_their_own_causes(sim, recorded):
    def wrap(account):
        try:
            {}["price"] if account.id % 2 else 1 / 0
        except Exception as error:
            raise RuntimeError(f"Sync of {account.id} failed") from error

    shop = recorded(range(5), every="1m", act=wrap)
    sim.tick()
    assert [each.accounts for each in shop.fleet.causes()] == [3, 2]


def test_paging_reaches_every_one_of_many_jobs_while_they_run(scheduler, sim, monkeypatch):
    monkeypatch.setattr(walks, "FEW", 5)
    names = {f"job{number}" for number in range(20)}
    for name in names:
        scheduler.schedule_every(name, "elsewhere", "1m", track=False)
    seen, after = [], None
    for _ in range(4):
        listing = scheduler.list_jobs(after=after, limit=5)
        seen, after = seen + [job.name for job in listing.items], listing.next
        sim.tick()
    assert (sorted(seen), after) == (sorted(names), None)


def test_an_outage_shows_on_an_account_that_is_not_due_yet(scheduler, sim, recorded):
    shop = recorded([1], every="1h")
    sim.advance("2m")
    sim.skip("10m")
    explained = Diagnosis(scheduler).explain("shop", shop.fleet.describe(1))
    assert explained.waits_for_words == "ticks to run again"


@pytest.mark.parametrize(
    "path", ["/account?fleet=shop&account=%1c1", "/cause?fleet=shop&cause=%1c1"]
)
def test_an_odd_space_in_an_address_is_no_server_error(client, recorded, path):
    recorded([1])
    assert client.get(path).status_code in (200, 404)


def test_the_badge_and_the_order_follow_the_fleet_that_is_worst_off(scheduler, sim, recorded):
    recorded(range(100), name="a", every="1m", act=failing(1, 2))
    recorded(range(100), name="b", every="1m", act=failing(*range(30)))
    worst = recorded(range(100), name="c", every="1m")
    sim.advance("3m")
    worst.fleet.pause()
    sim.advance("10m")
    diagnosis = Diagnosis(scheduler)
    assert [each.name for each in diagnosis.ranked()] == ["c", "b", "a"]
    assert (diagnosis.tone, diagnosis.notes[0].fleet) == ("bad", "c")


def test_a_quota_with_room_to_spare_is_not_held_back_between_two_calls(client, scheduler):
    with scheduler.take(Quota("api", rate="100/m")):
        assert 'class="late"></td>' in client.get("/quota?quota=api").text


def test_a_link_to_an_account_that_is_gone_says_so(client, recorded):
    recorded([1])
    response = client.get("/account?fleet=shop&account=2", follow_redirects=True)
    assert "Fleet shop has no account with that id." in text_of(response)
