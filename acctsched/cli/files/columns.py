"""Chooses the column or field that holds the ids, and refuses to guess between several."""

import re
import unicodedata

from acctsched.cli.files.cells import OTHER_ENCODING, UNDECODED_BYTE, WHOLE_NUMBER, listed, quoted
from acctsched.cli.files.options import Source
from acctsched.errors import AcctschedError

HEAD_LINES = 30
ID_NAME = re.compile(r"(?i:([a-z]+[ -]|\w*_|account)?(id|uuid|guid))|[A-Za-z]*[a-z](Id|ID)")
ACCOUNT_ID = re.compile(
    r"(?i)\w*(account|client|customer|member|merchant|shop|tenant|user)[ _-]?id"
)
# A column with such a name may hold the ids too, which makes the choice ambiguous.
IDENTIFIER = re.compile(r"(?i:(\b|_)(ids?|uuid|guid|pk|key|number|no\.?))$|[a-z](Id|ID|Number)$")


def find_header(head: list[list[str]], source: Source) -> int | None:
    """The index of the first row that names an id, if the rows above it can only be titles."""
    wanted = source.reading.column
    for index, names in enumerate(head):
        for at, name in enumerate(names):
            if same_name(name, wanted) if wanted else ID_NAME.fullmatch(name):
                if any(_may_hold_an_id(row, names, at, source) for row in head[:index]):
                    return None
                return index
    return None


def id_column(names: list[str], wanted: str | None, source: Source) -> int:
    """The column that is `wanted`, or is called id, or is the only one that could be the id."""
    found = [name for name in names if same_name(name, wanted or "id")]
    if found and not wanted:
        # In a table of something else, such as orders, the fleet's ids are under its own name.
        found += [name for name in names if _is_named_for(source.fleet_name, name)]
    elif not wanted:
        found = [name for name in names if IDENTIFIER.search(name) or ID_NAME.fullmatch(name)]
        if len(found) == 1 and not _names_the_row(found[0], names, source.fleet_name):
            raise AcctschedError(
                f"{quoted(found[0])} may be the id of something else. "
                f"Name the id column with --column: it has {listed(names)}."
            )
    if not found:
        raise no_id_column(names, wanted)
    if len(found) > 1:
        fix = "Rename one of them" if same_name(*found[:2]) else "Choose one with --column"
        raise AcctschedError(f"the ids could be in {' or '.join(map(quoted, found))}. {fix}.")
    source.column = found[0]
    return names.index(found[0])


def no_id_column(names: list[str], wanted: str | None, otherwise: str = "") -> AcctschedError:
    if not wanted:
        advice = f"If there is a header, name the column with --column{otherwise}."
        return AcctschedError(f"found no id column in {listed(names)}. {advice}")
    hint = f" The header {OTHER_ENCODING}" if UNDECODED_BYTE in "".join(names) else ""
    return AcctschedError(f"no column is named {quoted(wanted)}. It has {listed(names)}.{hint}")


def same_name(one: str, other: str) -> bool:
    return letters(one) == letters(other)


def letters(name: str) -> str:
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFC", name)).casefold()


def _names_the_row(name: str, names: list[str], fleet_name: str) -> bool:
    """Whether the column identifies its own row, unlike a foreign key such as plan_id."""
    first, *others = filter(None, names)
    if letters(name) in ("uuid", "guid") or _is_named_for(fleet_name, name):
        return True
    return name == first and bool((ACCOUNT_ID if others else ID_NAME).fullmatch(name))


def _is_named_for(fleet_name: str, name: str) -> bool:
    words = [fleet_name.lower(), *re.split("[^a-z]+", fleet_name.lower())]
    forms = [("s", ""), ("es", ""), ("ies", "y")]
    singulars = (word.removesuffix(plural) + end for word in words if word for plural, end in forms)
    return any(same_name(name, f"{singular} id") for singular in singulars)


def _may_hold_an_id(row: list[str], names: list[str], column: int, source: Source) -> bool:
    if source.id_type is int:
        return any(map(WHOLE_NUMBER.fullmatch, row[column : column + 1]))
    return not source.reading.column and len(list(filter(None, row))) >= len(names)
