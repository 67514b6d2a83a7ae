import os
import re
import subprocess
import sys
import textwrap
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


def password_given_to_the_dashboard(folder, chosen):
    [script] = re.findall(r"- \|\n(.*?)\n +- sh\n", COMPOSE, re.DOTALL)
    script = textwrap.dedent(script).replace("$$", "$")
    name, path = "ACCTSCHED_DASHBOARD_PASSWORD", f"{Path(sys.executable).parent}:{os.defpath}"
    *log, password = subprocess.check_output(
        ["sh", "-ec", script, "sh", "printenv", name],
        cwd=folder,
        env={"PATH": path, name: chosen},
        text=True,
    ).splitlines()
    assert password not in "".join(log)
    return password


def test_the_dashboard_gets_your_password_or_a_lasting_random_one(tmp_path):
    assert password_given_to_the_dashboard(tmp_path, "my own") == "my own"

    made_up = password_given_to_the_dashboard(tmp_path, "")

    assert len(made_up) > 30
    assert password_given_to_the_dashboard(tmp_path, "") == made_up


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
