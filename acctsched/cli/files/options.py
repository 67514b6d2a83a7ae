"""What the user has said about a file."""

from dataclasses import dataclass

NO_KEY = "--key names an array in one JSON object, and this is not one. A field is --column."
NO_SHEET = "--sheet names a sheet of an xlsx workbook, and this is not one."


@dataclass(frozen=True)
class Reading:
    column: str | None = None
    key: str | None = None
    sheet: str | None = None
    plain: bool = False
    encoding: str = "utf-8"
