"""Calls the functions that docs/howto/web.md defines."""

import asyncio
from unittest.mock import Mock

import acctsched
from acctsched import RetryAfter
from tests.docs.manual import code_blocks


def test_progress_follows_a_sync_to_its_end(scheduler, sim, monkeypatch):
    monkeypatch.setitem(vars(acctsched), "scheduler", scheduler)
    page = {"pull_changes": Mock(side_effect=[RetryAfter("2m"), None, ValueError("revoked")])}
    exec("\n".join(code_blocks("docs/howto/web.md")), page)

    def progress_after(duration):
        sim.advance(duration)
        return page["sync_progress"](10)

    asked_at = sim.now
    asyncio.run(page["on_webhook"](10))
    assert page["sync_progress"](10) == "Syncing"
    assert [progress_after("1m"), progress_after("1m")] == ["Syncing", "Done"]
    assert page["last_synced"]([10, 11]) == {10: asked_at}

    assert page["start_sync"](10) == "It can start at 00:02 UTC."
    assert progress_after("1s") == "Failed: ValueError: revoked"
    page["shops"].park(10)
    assert page["start_sync"](10) == "Syncing is paused."
