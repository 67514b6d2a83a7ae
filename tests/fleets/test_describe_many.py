from unittest import mock

import pytest
import redis

from acctsched import Quota, RetryAfter
from acctsched.errors import InvalidInput
from tests.support.fleets import new_scheduler


def test_members_come_once_each_in_the_order_given(recorded):
    fleet = recorded(range(0, 2500, 2)).fleet

    assert list(fleet.describe_many([8, 3, 2, 8, 4])) == [8, 2, 4]
    assert list(fleet.describe_many(reversed(range(2500)))) == list(range(2498, -1, -2))
    assert fleet.describe_many([]) == {}


def test_text_ids_come_back_as_they_were_given(recorded):
    ids = ["é", "a\x01b", "007", " "]

    assert list(recorded(ids, id_type=str).fleet.describe_many(["a", *ids])) == ids


def test_each_account_of_a_mixed_page_is_as_describe_gives_it(scheduler, recorded, sim):
    quota = Quota("api", cap="1/1d")

    def act(account):
        account.cursor = {"of": account.id}
        if account.id == 1:
            raise ValueError("revoked")
        if account.id == 2:
            raise RetryAfter("1d")
        if account.id == 3:
            account.next_in("1d")
        if account.id in (4, 5):
            with scheduler.take(quota):
                pass

    fleet = recorded(range(10), every="5m", act=act).fleet
    sim.advance("15m")
    fleet.park(6, "closed")
    fleet.reschedule([7], "1h")
    fleet.refresh_now(8)
    fleet.add([10])

    page = fleet.describe_many([99, *range(11)])
    assert page == {each: fleet.describe(each) for each in range(11)}
    assert len({repr(vars(each) | {"id": 0, "slot": 0}) for each in page.values()}) == 11


def test_a_fleet_that_is_not_stored_or_was_made_again_is_read_as_it_is_now(scheduler, sim):
    fleet = scheduler.fleet("shop", every="5m")(print)
    assert fleet.describe_many([1]) == {}
    fleet.add([1])
    assert list(fleet.describe_many([1, 2])) == [1]
    fleet.delete()
    fleet.add([2])
    assert list(fleet.describe_many([1, 2])) == [2]


@pytest.mark.parametrize(
    ("ids", "message"),
    [("12", "not the bare str"), (12, "not the bare int"), ([1, "2"], "The id '2' is of type str")],
)
def test_bad_ids_are_refused(recorded, ids, message):
    with pytest.raises(InvalidInput, match=message):
        recorded([1]).fleet.describe_many(ids)


def test_a_page_takes_one_round_trip(redis_server):
    fleet = new_scheduler(broker_url=redis_server.url).fleet("shop", every="5m")(print)
    fleet.add(range(1000))
    fleet.describe(0)

    send = redis.Connection.send_packed_command
    with mock.patch.object(
        redis.Connection, "send_packed_command", autospec=True, side_effect=send
    ) as sent:
        assert len(fleet.describe_many(range(1000))) == 1000
    assert sent.call_count == 1
