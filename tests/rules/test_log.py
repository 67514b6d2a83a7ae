"""Log records' fields, and their bound over time."""

import logging

from acctsched.runtime.log import Rate, Throttle, log_now
from acctsched.runtime.outbox import log_outbox
from acctsched.storage.clock import Clock


class StillClock(Clock):
    seconds = 0

    def monotonic(self):
        return self.seconds


def test_a_field_replaces_one_of_the_same_name_from_a_record_factory(caplog):
    usual = logging.getLogRecordFactory()

    def factory(*args, **kwargs):
        record = usual(*args, **kwargs)
        record.fleet = "-"
        return record

    logging.setLogRecordFactory(factory)
    try:
        log_now(logging.WARNING, "Hello", fleet="shops")
    finally:
        logging.setLogRecordFactory(usual)
    assert [record.fleet for record in caplog.records] == ["shops"]


def test_after_a_burst_one_line_a_minute_counts_the_rest(caplog):
    throttle = Throttle(clock := StillClock())
    for clock.seconds in (0, 59, 61):
        for _ in range(15):
            throttle.log("key", logging.WARNING, "Down.")
    throttle.log("other", logging.WARNING, "Up.")
    log_outbox.put(lambda: None, wait=10)
    assert caplog.messages == [*["Down."] * 10, "Down. (20 more like this were not logged.)", "Up."]


def test_only_the_keys_that_were_used_last_are_remembered():
    throttle, once = Throttle(StillClock()), Rate(1, 60)
    throttle.admit("busy", once)
    for key in range(5000):
        throttle.admit(key, once)
        assert throttle.admit("busy", once) is None
    assert (throttle.admit(0, once), throttle.admit(4999, once)) == (0, None)
