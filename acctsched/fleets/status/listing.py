"""Pages of a fleet's failing, parked or stale accounts."""

from collections.abc import Iterator
from typing import Any, Literal

from acctsched.core.chunks import in_chunks
from acctsched.core.listing import Listing, Position, Query, Stretch
from acctsched.fleets.causes import is_of_cause
from acctsched.fleets.members import pages
from acctsched.fleets.records import Record
from acctsched.fleets.status.accounts import AccountStatus
from acctsched.fleets.status.search import ids_meant_by
from acctsched.fleets.stored import StoredFleet
from acctsched.fleets.stored_accounts import StoredAccount, read_accounts
from acctsched.storage import walks
from acctsched.storage.connection import by_name

ListedState = Literal["failing", "parked", "stale"]


class AccountList:
    """The accounts in one state. Cheap reads sieve many keys, and only the rest are read whole."""

    def __init__(
        self, fleet: StoredFleet, state: ListedState, cause: int | None, query: Query
    ) -> None:
        self._fleet, self._state, self._cause, self._query = fleet, state, cause, query
        self._store = fleet.store
        # Failing accounts are scored by their cause.
        self._cause_scores = ("-inf", "+inf") if cause is None else (str(cause), str(cause))

    def page(self, text: str) -> Listing[AccountStatus]:
        """Return the query's page. An account whose id is exactly `text` comes first."""
        fleet, total = self._fleet, None
        with self._store.translate_errors():
            if self._state == "stale":
                stretches = self._stale()
            else:
                count = self._count()
                stretches = self._failing_or_parked(count)
                is_counted = self._state == "failing" or self._cause is None
                total = count if is_counted and not self._query.needle else None
            named = read_accounts(fleet, list(map(fleet.key_of, ids_meant_by(text, fleet.id_type))))
            exact = named[0].key if named else None

            def load(keys: list[str]) -> dict[str, AccountStatus]:
                found = filter(self._belongs, read_accounts(fleet, keys))
                statuses = {each.key: AccountStatus.of(fleet, each) for each in found}
                # This goes by the masked error, so that no search can spell out a secret.
                return {k: v for k, v in statuses.items() if k == exact or self._matches(v)}

            return self._query.page(stretches, load, exact=exact, total=total)

    def _belongs(self, account: StoredAccount) -> bool:
        if self._state == "parked":
            return account.parked is not None and is_of_cause(account.parked, self._cause)
        is_failing = account.cause is not None and account.parked is None
        is_in_state = account.is_stale if self._state == "stale" else is_failing
        return is_in_state and self._cause in (None, account.cause)

    def _matches(self, account: AccountStatus) -> bool:
        texts = str(account.id), account.error or ""
        return any(self._query.needle in each.casefold() for each in texts)

    def _count(self) -> int:
        client, key = self._store.client, self._fleet.redis_key(self._state)
        if self._state == "parked":
            return client.hlen(key)
        low, high = self._cause_scores
        parked = client.zcount(self._fleet.redis_key("parked_failing"), low, high)
        return client.zcount(key, low, high) - parked

    def _failing_or_parked(self, count: int) -> Iterator[Stretch]:
        """Walk in order of key, which a new failure or another cause does not change."""
        client, key = self._store.client, self._fleet.redis_key(self._state)
        if self._state == "failing" and self._cause is not None:
            return self._walk("failing", 1, self._cause_scores)
        if (count if self._state == "parked" else client.zcard(key)) > walks.FEW:
            return self._walk("irregular", 1)
        keys: Any = client.hkeys(key) if self._state == "parked" else client.zrange(key, 0, -1)
        return walks.walk_names(keys, 1, self._query.start, self._sieve)

    def _stale(self) -> Iterator[Stretch]:
        """Walk regular accounts first, so that one that gets a record meanwhile is not missed."""
        if self._cause is not None:
            yield from self._walk("failing", 1, self._cause_scores)
            return
        yield from self._stale_regular()
        bounds = by_name(self._fleet.run("fleets/read_stale_scores"))
        yield from self._walk("next_in_turns", 2, ("-inf", str(bounds["last_turn"])))
        for part, (low, high) in enumerate(bounds["spans"], 3):
            yield from self._walk("by_age", part, (str(low), str(high)))

    def _stale_regular(self) -> Iterator[Stretch]:
        start = self._query.start
        after = start.member if start.part <= 1 else None
        while after is not None:
            reply = by_name(self._fleet.run("fleets/read_stale_pages", after=after))
            after = reply.get("reached")
            keys = [
                prefix + entry[:-1]
                for prefix, text in reply["pages"]
                for entry in pages.read_entries(text, 0)
                if entry[-1] != pages.NEW
            ]
            if needle := self._query.needle:
                ids = zip(keys, self._fleet.ids_of(keys), strict=True)
                keys = [key for key, each in ids if needle in str(each).casefold()]
            for some in in_chunks(keys, walks.AT_ONCE):
                candidates = [(key, Position(1, "0", key)) for key in self._regular_among(some)]
                yield Stretch(candidates, Position(1, "0", some[-1]))
            if after is not None:
                yield Stretch([], Position(1, "0", after))

    def _regular_among(self, keys: list[str]) -> list[str]:
        irregular = self._store.client.zmscore(self._fleet.redis_key("irregular"), keys)
        planned = self._fleet.read_fields("next_in", list(map(pages.token_of_key, keys)))
        rows = zip(keys, irregular, planned, strict=True)
        return [key for key, score, entry in rows if score is None and entry is None]

    def _walk(
        self, name: str, part: int, scores: tuple[str, str] = ("-inf", "+inf")
    ) -> Iterator[Stretch]:
        key, start = self._fleet.redis_key(name), self._query.start
        return walks.walk_sorted_set(self._store, key, part, start, self._sieve, scores)

    def _sieve(self, keys: list[str]) -> list[str | None]:
        fleet, needle, wanted = self._fleet, self._query.needle, keys
        errors: dict[str, str] = {}
        if self._state == "failing" and self._cause is None:
            causes = self._store.client.zmscore(fleet.redis_key("failing"), keys)
            wanted = [key for key, cause in zip(keys, causes, strict=True) if cause is not None]
        if self._state == "parked" or (needle and fleet.count_fields("parked")):
            reasons = zip(wanted, fleet.read_fields("parked", wanted), strict=True)
            errors = {key: reason for key, reason in reasons if reason is not None}
        if self._state == "parked":
            wanted = [key for key, reason in errors.items() if is_of_cause(reason, self._cause)]
        if needle:
            unparked = [key for key in wanted if key not in errors]
            records = zip(unparked, fleet.read_fields("records", unparked), strict=True)
            errors |= {key: _error_text(record or "") for key, record in records}
            wanted = [
                key
                for key, each in zip(wanted, fleet.ids_of(wanted), strict=True)
                if needle in f"{each}\n{errors[key]}".casefold()
            ]
        passed = set(wanted)
        return [key if key in passed else None for key in keys]


def _error_text(record: str) -> str:
    """Return text that has the record's error in it. Decoding is slow, and seldom needed."""
    if "\\" in record or not record.endswith("]"):
        return Record.load(record).error or "" if record else ""
    return record[record.find('"') : record.rfind('"')]
