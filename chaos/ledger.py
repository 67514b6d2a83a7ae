"""What the handlers and the rig write in the run's ledger."""

import contextlib
import os
import secrets

from chaos import plan
from tests.support.ledger import append


def environment():
    """The one that this process belongs to."""
    return os.environ.get("CHAOS_ENVIRONMENT", plan.MAIN)


def note(event, **facts):
    append(os.environ["CHAOS_LEDGER"], event=event, **facts)


@contextlib.contextmanager
def call(group, member, owner=None, **facts):
    """A call of a fleet's handler for an account, or a run of a job."""
    token = secrets.token_hex(6)
    facts |= {"owner": owner or plan.owner_of(group, member), "environment": environment()}
    note("start", token=token, group=group, id=member, **facts)
    try:
        yield token
    except BaseException as error:
        note("end", token=token, ok=False, error=type(error).__name__)
        raise
    note("end", token=token, ok=True)
