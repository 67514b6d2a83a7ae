from acctsched import Quota
from tests.dashboard.reading import series_of, text_of
from tests.support.crowds import AWKWARD_KEY, SECRET, crowd

ACCOUNT = "/account?fleet=shop&account=5"


def test_the_page_shows_use_crowded_keys_and_an_accounts_turn(client, scheduler, sim):
    crowd(scheduler, sim, quota=[Quota("api", cap="100/d"), Quota("pool", in_flight=3)])
    sim.advance("10m")

    text = text_of(client.get("/fleet?fleet=shop")) + text_of(client.get(ACCOUNT))

    assert "quotas api and pool" in text
    assert "api for shop 2 of 100/d" in text
    assert "key 'acme' 2 of 2/h cap, next in 50m 1s 10 code" in text
    assert "shop has 10 accounts on the waitlist for quota host" in text
    assert "Next try in its turn on the waitlist, in about 1h 50m" in text
    assert "for the cap of quota host, key 'acme', with 3 accounts ahead" in text


def test_a_key_is_masked_text_on_the_page_and_absent_from_metrics(client, scheduler, sim):
    crowd(scheduler, sim, AWKWARD_KEY, quota=Quota("api", cap="100/d").per(AWKWARD_KEY))

    page = client.get("/quotas").text + client.get(ACCOUNT).text

    assert page.count("&lt;b&gt;\\x1b[2J\\ud800\\thttps://shop:***@acme.example") == 3
    assert SECRET not in page
    assert "acme" not in client.get("/metrics").text


def test_many_quotas_leave_room_for_the_one_that_holds_work_back(client, scheduler, sim):
    for number in range(12):
        with scheduler.take(Quota(f"a{number}", cap="5/d")):
            pass
    crowd(scheduler, sim)

    text = text_of(client.get("/"))

    assert "key 'acme'" in text
    assert "13 in all" in text


def test_metrics_give_use_against_each_limit_and_who_waits(client, scheduler, sim):
    crowd(scheduler, sim, quota=Quota("api", cap="100/2m", in_flight=4))

    series = series_of(client)

    def of(metric, quota, limit):
        return series[f"acctsched_quota_{metric}", limit, quota]

    assert [of(each, "api", "cap") for each in ("used", "limit", "window_seconds")] == [2, 100, 120]
    assert (of("limit", "api", "in_flight"), of("limiting", "api", "cap")) == (4, 0)
    assert (of("key_used_ratio", "host", "cap"), of("limiting", "host", "cap")) == (1, 1)
    assert series["acctsched_quota_waiting_for_keys", "host"] == 8
    assert series["acctsched_fleet_waitlisted_accounts", "shop"] == 8
