import pytest

from tests.examples.postgres import INITDB, Postgres
from tests.support.programs import skip_or_fail


@pytest.fixture
def postgres():
    if not INITDB:
        skip_or_fail("no PostgreSQL server is installed (apt install postgresql)")
    with Postgres() as server:
        yield server
