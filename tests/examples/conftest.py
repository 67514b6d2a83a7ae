import os

import pytest

from tests.examples.postgres import INITDB, Postgres


@pytest.fixture
def postgres():
    if not INITDB:
        missing = pytest.fail if os.environ.get("REQUIRE_SERVERS") else pytest.skip
        missing("no PostgreSQL server is installed (apt install postgresql)")
    with Postgres() as server:
        yield server
