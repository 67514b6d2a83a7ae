"""mypy checks this, and fails on any `type: ignore` whose line it finds no fault in."""

from datetime import datetime
from typing import assert_type

from acctsched import Fleet, Scheduler
from acctsched.fleets.status.accounts import AccountStatus


async def use(fleet: Fleet, scheduler: Scheduler) -> None:
    assert_type(await fleet.aio.refresh_now(42, force=True), datetime | None)
    assert_type(await fleet.aio.errors(), list[AccountStatus])
    async for account in fleet.aio.parked(cause="1f"):
        assert_type(account, AccountStatus)
    assert_type(await scheduler.aio.call_soon("task", 1, self=2), str)
    await scheduler.aio.schedule_every("job", "task", "1h", retries=2)
    await fleet.aio.refresh_now(42, forced=True)  # type: ignore[call-arg]
    await fleet.aio.describe(4.2)  # type: ignore[arg-type]
    await scheduler.aio.schedule_every("job", "task", retries="2")  # type: ignore[arg-type]
    fleet.aio.resume()  # type: ignore[unused-coroutine]
