"""How evenly a fleet's accounts fill its slots."""

import math
from collections.abc import Collection
from dataclasses import dataclass


@dataclass(frozen=True)
class Balance:
    slots: int
    filled: int
    accounts: int
    smallest: int
    largest: int

    @classmethod
    def of(cls, sizes: Collection[int], slots: int) -> "Balance":
        """`sizes` are those of the slots that hold any account."""
        smallest = min(sizes) if len(sizes) == slots else 0
        return cls(slots, len(sizes), sum(sizes), smallest, max(sizes, default=0))

    @property
    def uneven(self) -> bool:
        """Whether the fullest slot is further above the mean than chance would put it."""
        mean = self.accounts / self.slots
        return self.largest > 1.2 * mean + 4 * math.sqrt(mean) + 5
