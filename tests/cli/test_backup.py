import dataclasses
from datetime import timedelta

import pytest


def test_an_export_is_restored_over_accounts_only_with_replace(cli, recorded):
    fleet = recorded([1, 2, 3]).fleet
    assert "1 fleet, 3 accounts and 0 jobs" in cli.output("export backup.gz")
    fleet.remove([2])

    assert cli.run("restore backup.gz").exit_code == 1
    assert "Would restore" in cli.output("restore backup.gz --replace --dry-run")
    assert sorted(fleet) == [1, 3]

    assert cli.json("restore backup.gz --replace")["accounts"] == 3
    assert sorted(fleet) == [1, 2, 3]


@pytest.mark.parametrize("words", ["export missing/backup", "restore missing/backup"])
def test_a_path_that_cannot_be_used_is_named_in_one_line(cli, words):
    result = cli.run(words)

    [line] = result.stderr.splitlines()
    assert result.exit_code == 1
    assert "missing/backup" in line


@pytest.mark.parametrize(("hours", "noted"), [(23, True), (25, False)])
def test_status_mentions_an_empty_restart_for_a_day(cli, scheduler, monkeypatch, hours, noted):
    report = scheduler.status()
    lost = dataclasses.replace(report, data_lost_at=report.now - timedelta(hours=hours))
    monkeypatch.setattr(scheduler, "status", lambda **_: lost)

    assert ("came back empty" in cli.output("status")) is noted
