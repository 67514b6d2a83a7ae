from datetime import timedelta

import pytest

from acctsched import AcctschedError
from acctsched.core.durations import format_duration, parse_duration


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90s", 90), ("15m", 900), ("1h30m", 5400), (" 1.5 h", 5400), ("2d", 172_800), ("50ms", 0.05)],
)
def test_text_with_a_unit_is_a_duration(text, seconds):
    length = parse_duration(text)
    assert length == timedelta(seconds=seconds)
    assert parse_duration(format_duration(length)) == length


@pytest.mark.parametrize(
    "value", [15, "15", "", "m", "-5m", "1M", "5x", None, timedelta(-1), "999999d"]
)
def test_anything_else_is_refused(value):
    with pytest.raises(AcctschedError, match="duration must be"):
        parse_duration(value)
