"""Parked accounts are plain to see."""

import json

from acctsched import Park


def revoke(_):
    raise Park("revoked")


def test_errors_lists_each_parked_account(cli, recorded, sim):
    recorded(range(7), every="1m", act=revoke)
    sim.tick()
    lines = cli.run("errors --each").stdout.splitlines()
    assert lines == [f"shop {each} (parked): revoked" for each in range(7)]


def test_status_notes_many_parks_and_health_fails_once_all_are_parked(cli, recorded, sim):
    shop = recorded(range(20), every="1m", act=revoke)
    sim.tick()
    assert "shop has 20 of its 20 accounts parked" in cli.run("status").stdout
    [problem] = json.loads(cli.run("health --json").stdout)["problems"]
    assert "20 of its 20 accounts parked" in problem
    shop.fleet.unpark(0)
    assert cli.run("health").exit_code == 0
    assert "shop has 19 of its 20 accounts parked" in cli.run("status").stdout
