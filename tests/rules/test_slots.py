import subprocess
import sys
import time

import pytest

from acctsched import AcctschedError, get_account_ids_to_run, slot_of


@pytest.mark.parametrize(("step", "first"), [(0, 0), (1, 1), (15, 0), (16, 1)])
def test_a_step_is_for_the_ids_that_share_its_remainder(step, first):
    due = get_account_ids_to_run(range(1000), step=step)
    assert due == list(range(first, 1000, 15))
    assert len(due) == 67


def test_ids_come_back_in_input_order():
    assert get_account_ids_to_run(iter([30, 1, 0, -15]), step=0) == [30, 0, -15]


def test_the_default_step_is_the_current_minute(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 60 * 22 + 59)
    assert get_account_ids_to_run(range(15)) == [7]


def test_text_ids_hash_the_same_everywhere():
    # 0xCBF43926 is the published check value of CRC-32.
    assert slot_of("123456789", slots=1000) == 0xCBF43926 % 1000


@pytest.mark.parametrize(
    "call",
    [
        lambda: slot_of(1.5),
        lambda: slot_of(True),
        lambda: slot_of(None),
        lambda: slot_of(1, slots=0),
        lambda: get_account_ids_to_run("123"),
    ],
)
def test_bad_input_is_refused(call):
    with pytest.raises(AcctschedError):
        call()


def test_the_slot_functions_import_neither_celery_nor_redis():
    code = (
        "import sys; from acctsched import slot_of; print({'celery', 'redis'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
