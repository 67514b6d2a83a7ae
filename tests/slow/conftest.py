import pytest


@pytest.fixture
def store_url(shared_redis):
    """Simulations here run on a real Redis alone."""
    return shared_redis.url
