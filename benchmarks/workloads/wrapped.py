from contextlib import contextmanager

from acctsched import scheduler


@scheduler.around_call
@contextmanager
def empty(fleet_name, account):
    yield
