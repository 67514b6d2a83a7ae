"""What an export or a restore reports."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from acctsched.backup.file import Line


@dataclass
class Contents:
    """What a backup holds. A restore also counts its effect on what was live."""

    fleets: int = 0
    accounts: int = 0
    jobs: int = 0
    #: Live accounts that the backup lacks, and those that go back to its state.
    accounts_dropped: int = field(default=0, compare=False)
    accounts_replaced: int = field(default=0, compare=False)
    #: Live jobs that give way to the backup's, and those that stay in its place.
    jobs_replaced: int = field(default=0, compare=False)
    jobs_kept: int = field(default=0, compare=False)

    def count(self, lines: Iterable[Line]) -> Iterator[Line]:
        for line in lines:
            kind = line["kind"]
            self.fleets += kind == "fleet"
            self.accounts += len(line["ids"]) if kind == "accounts" else 0
            self.jobs += kind == "job"
            yield line
