import pytest

from acctsched.dashboard import create_app


@pytest.fixture
def client(scheduler, sim):
    return create_app(scheduler, flower_url="http://localhost:5555/").test_client()
