"""The awaitable forms of Fleet and Survey."""

from collections.abc import AsyncIterator, Iterable
from typing import Any

from acctsched.fleets.fleet import Fleet
from acctsched.fleets.ids import AccountId, IdType
from acctsched.fleets.status.survey import Survey
from acctsched.runtime.awaitables import AsyncForm, Stream, awaitable, streamed


class AsyncFleet(AsyncForm[Fleet]):
    """A fleet's methods for async code: `await fleet.aio.refresh_now(42)`."""

    add = awaitable(Fleet.add)
    balance = awaitable(Fleet.balance)
    causes = awaitable(Fleet.causes)
    check_id = awaitable(Fleet.check_id)
    delete = awaitable(Fleet.delete)
    describe = awaitable(Fleet.describe)
    describe_many = awaitable(Fleet.describe_many)
    errors = streamed(Fleet.errors)
    find_cause = awaitable(Fleet.find_cause)
    freshness = awaitable(Fleet.freshness)
    history = awaitable(Fleet.history)
    list_accounts = awaitable(Fleet.list_accounts)
    members_among = awaitable(Fleet.members_among)
    park = awaitable(Fleet.park)
    parked = streamed(Fleet.parked)
    pause = awaitable(Fleet.pause)
    refresh_all = awaitable(Fleet.refresh_all)
    refresh_now = awaitable(Fleet.refresh_now)
    remove = awaitable(Fleet.remove)
    reschedule = awaitable(Fleet.reschedule)
    reset = awaitable(Fleet.reset)
    resume = awaitable(Fleet.resume)
    retry = awaitable(Fleet.retry)
    running = awaitable(Fleet.running)
    schedules = awaitable(Fleet.schedules)
    slots = awaitable(Fleet.slots)
    stale = awaitable(Fleet.stale)
    status = awaitable(Fleet.status)
    sync = awaitable(Fleet.sync)
    sync_from_source = awaitable(Fleet.sync_from_source)
    unpark = awaitable(Fleet.unpark)
    unpark_all = awaitable(Fleet.unpark_all)

    @property
    def name(self) -> str:
        """The fleet's name."""
        return self._blocking.name

    async def id_type(self) -> IdType:
        """Return the type of its ids: int or str."""
        return await self._run(lambda: self._blocking.id_type)

    async def count(self) -> int:
        """Return `len(fleet)`."""
        return await self._run(lambda: len(self._blocking))

    async def contains(self, account_id: Any) -> bool:
        """Return `account_id in fleet`."""
        return await self._run(lambda: account_id in self._blocking)

    def ids(self) -> Stream[AccountId]:
        """The ids of its accounts."""
        return Stream(self, lambda: self._blocking)

    def __aiter__(self) -> AsyncIterator[AccountId]:
        return aiter(self.ids())

    async def move(self, ids: Iterable[AccountId], to: "Fleet | AsyncFleet") -> int:
        """Take accounts to another fleet with their history, and return how many were members."""
        other = to._blocking if isinstance(to, AsyncFleet) else to
        return await self._run(lambda: self._blocking.move(ids, other))


class AsyncSurvey(AsyncForm[Survey]):
    """What `await scheduler.aio.survey()` returns."""

    balance = awaitable(Survey.balance)
    causes = awaitable(Survey.causes)
    forecast = awaitable(Survey.forecast)
    freshness = awaitable(Survey.freshness)
    history = awaitable(Survey.history)
    running = awaitable(Survey.running)
    stale = awaitable(Survey.stale)
