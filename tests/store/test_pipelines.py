"""Many runs of one script on one connection, whose replies are read as they come."""

import pytest
import redis

from acctsched.fleets.status.counts import read_counts
from acctsched.storage.connection import FleetChanged, by_name

NAMES = [f"shop{number}" for number in range(150)]


@pytest.fixture
def store_url(shared_redis):
    return shared_redis.url


@pytest.fixture(autouse=True)
def fleets(recorded):
    for size, name in enumerate(NAMES, 1):
        recorded(range(size), name=name)


def test_a_reader_that_stops_early_leaves_no_reply_for_the_next_command(store, monkeypatch):
    list(read_counts(store, NAMES))
    # The pool looks for unread replies, and cannot see those that are still on their way.
    monkeypatch.setattr(redis.Connection, "can_read", lambda *_, **__: False)
    replies = store.stream_each("fleets/read_counts", [{"fleet": name} for name in NAMES])
    next(replies)
    replies.close()
    assert store.client.echo("mine") == "mine"


def test_replies_keep_their_order_when_redis_has_lost_the_script(store):
    store.client.script_flush()
    calls = [{"fleet": name} for name in (*NAMES[:70], "gone", *NAMES[70:])]
    replies = store.run_each("fleets/read_sizes", calls)
    assert isinstance(replies.pop(70), FleetChanged)
    sizes = [sum(map(int, by_name(each)["sizes"][1::2])) for each in replies]
    assert sizes == list(range(1, 151))
