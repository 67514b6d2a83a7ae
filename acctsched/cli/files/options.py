"""What the user has said about a file."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Reading:
    column: str | None = None
    key: str | None = None
    sheet: str | None = None
    plain: bool = False
    encoding: str = "utf-8"
