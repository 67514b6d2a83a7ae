"""What holds for every command."""

import click
import pytest

from acctsched import Quota
from acctsched.cli import main


@pytest.mark.parametrize(
    "words",
    [
        *["jobs add a t --in 5", "jobs add a t --every often", "jobs add a t --cron '61 * * * *'"],
        *["jobs add a t --in 1h --timeout 0s", "jobs add a t --every 1h --jitter 3"],
        *["jobs add a t --at 2030-01-01 --tz Paris", "jobs add '' t --in 1h"],
        *["jobs add a t --every 1h --missed all --max-missed 999", "jobs import --timeout 0s"],
        *["jobs preview '61 * * * *'", "jobs preview --every 5", "jobs preview 1ms"],
        *["jobs preview @daily --tz Paris", "jobs import --tz Paris", "jobs import --timeout 5"],
        *["pause shop --for long", "pause shop --until 1969-01-01T00:00Z", "pause", "resume"],
        *["pause shop --until 2030-01-01 --tz Paris", "pause shop --all", "resume shop --all"],
        *["limit api --rate 5", "limit api --in-flight 99999999999", "plan shop --every 5"],
        *["why shop x", "park shop x", "unpark shop x", "accounts add shop 1 007"],
        *["accounts remove shop gone.csv", "accounts sync shop gone.csv", "accounts add shop ."],
        *["accounts move shop - --to shop", "accounts add shop 1 --column id"],
        *["accounts add shop 1 --every 90s", "accounts add shop 1 --every 1h --cron @daily"],
        *["accounts add shop 1 --every 1h --tz UTC", "accounts add shop 1 --schedule-column a"],
        *["accounts sync shop --every 1h", "accounts reschedule shop 1", "accounts reset shop"],
        *["accounts reset shop 1 --all", "refresh shop", "refresh shop 1 --all"],
        *["refresh shop 1 --wait", "refresh shop --all --force"],
    ],
)
def test_bad_usage_exits_with_2_and_gives_no_advice_for_python(cli, recorded, words):
    recorded([1], quota=Quota("api", rate="1/s"))

    result = cli.run(words)

    assert result.exit_code == 2
    assert "timedelta" not in result.stderr


def test_every_command_that_ends_by_itself_takes_json():
    def lacking(group):
        for name, command in group.commands.items():
            if isinstance(command, click.Group):
                yield from lacking(command)
            elif not any("--json" in each.opts for each in command.params):
                yield name

    assert sorted(lacking(main)) == ["dashboard", "demo", "up"]
