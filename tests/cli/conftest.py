import pytest

from tests.cli.support import SHOP
from tests.support.deployment import Deployment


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
