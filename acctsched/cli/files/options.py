"""What the user has said about a file, and where its ids turned out to be."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Reading:
    column: str | None = None
    key: str | None = None
    sheet: str | None = None
    plain: bool = False
    encoding: str = "utf-8"
    schedule_column: str | None = None


@dataclass
class Source:
    """One input. The readers note here where they found the ids, for the command to print."""

    name: str
    fleet_name: str
    id_type: type[int] | type[str]
    reading: Reading
    #: The length of a step in milliseconds, against which schedules are checked.
    tick: int = 0
    column: str | None = None
    schedule_column: str | None = None
    key: str | None = None
    sheet: str | None = None
    header_line: int | None = None
    #: The JSON field that says that the list is only a part of the whole.
    incomplete: str | None = None
