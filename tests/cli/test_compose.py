import re
import subprocess
import sys
from pathlib import Path

from acctsched.cli.local.celery_commands import FLOWER_COLUMNS
from tests.cli.support import json_of
from tests.support.deployment import CHECKOUT

COMPOSE = (CHECKOUT / "docker-compose.yml").read_text()


def test_every_published_port_is_on_loopback():
    ports = re.findall(r"ports:(.*)", COMPOSE)

    assert ports
    assert all(re.fullmatch(r' \["127\.0\.0\.1:\d+:\d+"\]', each) for each in ports)


def test_flower_shows_the_same_columns_as_under_up():
    assert f"--tasks_columns={FLOWER_COLUMNS}\n" in COMPOSE


def test_the_loading_command_fills_the_sample_fleet(deployment):
    [command] = re.findall(r"- (seq .*)", COMPOSE)
    path = f"{Path(sys.executable).parent}:{deployment.env['PATH']}"

    subprocess.run(
        ["sh", "-c", command],
        cwd=deployment.folder,
        env=deployment.env | {"PATH": path},
        check=True,
    )

    [fleet] = json_of(deployment, "status")["fleets"]
    assert (fleet["name"], fleet["accounts"]) == ("inventory", 3000)
