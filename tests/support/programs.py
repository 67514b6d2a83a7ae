import os

import pytest


def skip_or_fail(reason):
    """For a test whose program is missing. CI sets REQUIRE_SERVERS, and allows no such skip."""
    (pytest.fail if os.environ.get("REQUIRE_SERVERS") else pytest.skip)(reason)
