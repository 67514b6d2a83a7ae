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


def test_a_restore_says_what_it_drops_replaces_and_keeps(cli, scheduler, recorded):
    fleet = recorded([1, 2]).fleet
    scheduler.schedule_every("report", "report", every="1h")
    cli.output("export backup")
    fleet.add([3, 4, 5])

    assert "drop the 3 that the backup lacks" in cli.run("restore backup").stderr
    report = cli.output("restore backup --replace --dry-run")
    assert "Would drop 3 live accounts" in report
    assert "replace 2 live accounts and 1 live job" in report
    assert cli.json("restore backup --replace --dry-run")["accounts_dropped"] == 3
    fleet.remove([1, 2, 3, 4, 5])
    assert "Kept 1 live job" in cli.output("restore backup")


def test_a_path_that_cannot_be_written_is_named_in_one_line(cli):
    result = cli.run("export missing/backup")

    [line] = result.stderr.splitlines()
    assert result.exit_code == 1
    assert "missing/backup" in line


def test_a_missing_backup_is_bad_usage(cli):
    result = cli.run("restore missing/backup")

    assert result.exit_code == 2
    assert "'missing/backup': No such file" in result.stderr


@pytest.mark.parametrize(("hours", "noted"), [(23, True), (25, False)])
def test_status_mentions_an_empty_restart_for_a_day(cli, scheduler, monkeypatch, hours, noted):
    report = scheduler.status()
    lost = dataclasses.replace(report, data_lost_at=report.now - timedelta(hours=hours))
    monkeypatch.setattr(scheduler, "status", lambda **_: lost)

    assert ("came back empty" in cli.output("status")) is noted
