"""What one request asks about. Names and ids are in the query, as a path cannot hold them all."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Generic, TypeVar

from acctsched import Fleet, Scheduler
from acctsched.diagnosis.overview import Diagnosis
from acctsched.errors import InvalidInput, NotFound

if TYPE_CHECKING:
    from acctsched.fleets.status.accounts import AccountStatus

Item = TypeVar("Item")


@dataclass(frozen=True)
class Paged(Generic[Item]):
    """One numbered page of a list that is in memory."""

    items: Sequence[Item]
    number: int
    pages: int


class Visit:
    def __init__(self, scheduler: Scheduler, query: Mapping[str, str]) -> None:
        self.scheduler = scheduler
        self.query = query

    @cached_property
    def diagnosis(self) -> Diagnosis:
        return Diagnosis(self.scheduler)

    def required(self, name: str) -> str:
        if not (value := self.query.get(name)):
            raise InvalidInput(f"This address lacks its {name}. Use the search box to find it.")
        return value

    def optional(self, name: str) -> str | None:
        return self.query.get(name) or None

    @cached_property
    def fleet(self) -> Fleet:
        return self.scheduler.get_fleet(self.required("fleet"))

    @cached_property
    def account(self) -> AccountStatus:
        fleet, text = self.fleet, self.required("account")
        if fleet.id_type is int and not re.fullmatch(r"\s*[+-]?[0-9]{1,256}\s*", text):
            raise NotFound(f"The ids of {fleet.name} are whole numbers.")
        return fleet.describe(int(text.strip()) if fleet.id_type is int else text)

    def paged(self, items: Sequence[Item], size: int, name: str = "page") -> Paged[Item]:
        """The existing page that is nearest to the one that the query's `name` asks for."""
        text, pages = self.query.get(name, ""), max(1, math.ceil(len(items) / size))
        number = max(1, min(int(text), pages)) if re.fullmatch(r"[0-9]{1,9}", text) else 1
        return Paged(items[(number - 1) * size : number * size], number, pages)
