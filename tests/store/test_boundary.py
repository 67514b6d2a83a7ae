"""Mistakes between Python, Lua and Redis fail loudly, and say where they are."""

import re
from collections import Counter

import pytest

from acctsched.errors import ScriptFailed
from acctsched.fleets.stored import find_fleet
from acctsched.storage import scripts
from acctsched.storage.clients import connect
from acctsched.storage.connection import Connection
from tests.support.keys import leaked_keys


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("number('timeout')", "number('timeuot')"),
        ("set_field('read_at'", "set_field('red_at'"),
        ("fleet.announced", "fleet.anounced"),
        ("ns.turns", "ns.turn"),
    ],
)
def test_a_misspelt_name_fails_its_script(recorded, store, monkeypatch, right, wrong):
    recorded([1])
    misspelt = scripts.source("fleets/tick").replace(right, wrong)
    monkeypatch.setattr(scripts, "source", lambda _: misspelt)
    with pytest.raises(ScriptFailed, match="is not listed in storage/schema"):
        store.run("fleets/tick", fleet="shop", declared=True)


def test_a_misspelt_name_fails_in_python(recorded, store):
    recorded([1])
    fleet = find_fleet(store, "shop")
    for read in (fleet.number, fleet.instant, fleet.fields.get, fleet.redis_key):
        with pytest.raises(KeyError, match="acounts"):
            read("acounts")


def test_a_script_error_names_the_file_and_line_that_failed(redis_server):
    store = Connection(connect(redis_server.url), key_prefix="test", tick=1000, lease=3000)
    store.client.set(f"{store.root}alarms", "of the wrong type")
    with pytest.raises(ScriptFailed, match="WRONGTYPE") as raised:
        store.run("runtime/set_alarm", at=1)
    path, number = re.search(r" at (\S+):(\d+):", str(raised.value)).groups()
    assert path == "acctsched/runtime/lua/lib/alarms.lua"
    assert "ZCOUNT" in (scripts.PACKAGE.parent / path).read_text().splitlines()[int(number) - 1]


def test_no_two_scripts_of_a_feature_share_a_name():
    paths = (path.relative_to(scripts.PACKAGE) for path in scripts.PACKAGE.rglob("*.lua"))
    assert max(Counter((path.parts[0], path.name) for path in paths).values()) == 1


@pytest.mark.parametrize("key", ["unlisted", "0123abcd:pages", "cursors:gone", "jobs:history:gone"])
def test_a_key_that_belongs_to_nothing_is_found(recorded, store, key):
    recorded([1])
    store.client.set(store.root + key, 1)
    assert leaked_keys(store.client, store.key_prefix) == [key]
    store.client.delete(store.root + key)
