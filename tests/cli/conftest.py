import pytest

from acctsched.cli.files.options import Reading
from acctsched.cli.files.reader import checked_ids
from tests.cli.support import SHOP, Terminal
from tests.support.deployment import Deployment
from tests.support.fleets import new_scheduler


@pytest.fixture
def cli(scheduler, sim, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Terminal(scheduler.app)


@pytest.fixture
def read(tmp_path):
    """A function from a file's content to the ids that the command line reads in it."""

    def read(content, ids=int, name="ids.txt", **options):
        fleet = new_scheduler().fleet("shops", every="15m", ids=ids)(print)
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        with path.open("rb") as file, checked_ids(file, fleet, Reading(**options)) as checked:
            return list(checked.replay(lambda done: None))

    return read


@pytest.fixture
def shop(deployment):
    deployment.write("shop", SHOP)
    return deployment


@pytest.fixture
def unconfigured(tmp_path):
    """A project on a machine where no broker is set."""
    with Deployment(tmp_path, "") as project:
        del project.env["CELERY_BROKER_URL"]
        project.write("shop", SHOP)
        yield project
